"""Updates a large table at the cost of the rows that a batch uses, and gives Keras's result.

table.py       one table, whose unused rows fall behind and catch up when they are next used
optimizers.py  which of Keras's optimizers allow that, and where they keep their state
applying.py    sends a table's gradient through the optimizer's own `apply`, without the table
readers.py     finds the operations of a traced step that would see rows that are behind
tables.py      chooses a model's lazy tables, and is what the loop talks to

Unused rows fall behind. `training/idle_steps.py` sums what an optimizer's steps do to a row without
a gradient. A lookup adds that sum without writing, so all workers keep the same bits, and an update
writes it. `lazy/readers.py` searches the traced step for any other use of the table, and if there
is one the step is traced again with Keras's update. All rows catch up at the end of an epoch, every
16,384 steps, and when a batch hook runs an operation on a table. A checkpoint holds the missed
steps, so taking one changes nothing.
"""
