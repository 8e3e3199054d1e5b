"""Private: sums and gathers of tensors, on an exchange of arrays or on the strategy.

Overlap comes from a second thread. A large model's gradients travel in several buffers, the last
layers first. Its workers get two threads between operations, so one computes while the other waits
for the network. That would slow a small model's step by 7%.
"""
