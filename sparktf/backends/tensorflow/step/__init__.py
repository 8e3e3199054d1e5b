"""Private: makes a step on each worker's share act as one step on the whole batch.

The strategy only carries collectives. Keras's `fit` under it clips before it sums, and weights
uneven batches wrongly. So each worker holds an ordinary model, and calls its ordinary `train_step`.
While that is traced, `step/gradients.py` makes `GradientTape.gradient` weight the loss by the
worker's share of the rows and sum the gradients, packed together. Sparse gradients go in one more
gather, so their traffic follows the rows touched. A worker without rows steps on a filler row of
weight zero.

A share acts as the whole batch. `step/global_batch.py` puts the patches in force. Keras's random
numbers come from a counter (Philox), so `draws.py` starts each worker at the counter of its first
row, and draws no more than its slice. BatchNormalization sums its moments. A gather is a sum of
rows among zeros, so it needs no gradient of its own. The row counts are variables, which a user's
`tf.function` follows though it is traced once. `tf.random` is turned into stateless draws from
counters, which checkpoints hold.
"""
