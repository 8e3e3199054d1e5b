"""A user's function with a stock strategy. On W workers it returns 5 W."""

import time

import tensorflow as tf

from tests.support.faults import own_rank


def own_strategy():
    time.sleep(1.5 * own_rank())  # its peer's calls come before its server does
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        first = tf.Variable(own_rank() + 5.0)  # it gets rank 0's value
    total = strategy.reduce("SUM", strategy.run(lambda: tf.fill([500_000], first)), None)
    time.sleep(1)
    return float(tf.reduce_mean(total))
