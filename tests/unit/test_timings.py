"""A fit's time is divided among its parts, and the advice follows from the split."""

import re
import socket
import time
from dataclasses import replace

import keras
import pytest
import tensorflow as tf

from sparktf.engine.timings import TimeBreakdown
from sparktf.training.stopwatch import PARTS
from tests.support.faults import own_rank
from tests.support.models import dense, quiet, table


def breakdown(workers=4, steps=1000, updated_values=50_000, **seconds):
    parts = dict.fromkeys(["staging", "startup", *PARTS, "finish"], 1.0)
    return TimeBreakdown(parts | seconds, workers, 64, steps, updated_values)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (breakdown(compute=100), "More workers.*num_workers=8"),
        (breakdown(workers=1, validation=100, exchange=0), "More workers.*num_workers=2"),
        (replace(breakdown(compute=100), slots=6), "More workers.*num_workers=6"),
        (replace(breakdown(compute=100), slots=4), "larger cluster.*num_workers=8"),
        (replace(breakdown(compute=100, callbacks=40), slots=5), "Cheaper callbacks"),
        (breakdown(workers=2, compute=20, exchange=100), "Fewer workers"),
        (breakdown(workers=16, compute=40, exchange=100), "larger batch.*batch_size=256"),
        (breakdown(workers=1, steps=200_000, compute=100, exchange=0), "larger batch"),
        (breakdown(compute=100, updated_values=50_000_000), "larger batch"),
        (breakdown(input=100, compute=30), "Cheaper input.*cacheSize"),
        (breakdown(staging=100, compute=30), "Cheaper input.*fit_on_parquet"),
        (breakdown(callbacks=100), "Cheaper callbacks"),
        (breakdown(startup=100), "No one change"),
        (
            replace(breakdown(compute=100), slowest="Worker 2 on b", excess=60),
            "^Worker 2 on b held the others up for 60 s. Look",
        ),
        (
            replace(breakdown(compute=100, staging=200), slowest="Worker 2 on b", excess=60),
            "^Cheaper input.* Worker 2 on b held the others up for 60 s.$",
        ),
        (replace(breakdown(compute=100), slowest="Worker 2", excess=10), "^More workers.*=8.$"),
    ],
)
def test_the_advice_aims_at_what_can_be_saved(given, advice):
    assert re.search(advice, given.advice())


@pytest.mark.parametrize(("compute", "verbose", "lines"), [(92, 1, 1), (92, 0, 0), (40, 1, 0)])
def test_a_verbose_fit_of_over_a_minute_prints_one_line(capsys, compute, verbose, lines):
    breakdown(compute=compute, input=0, exchange=4, callbacks=0, checkpoints=0).report(verbose)

    line = "The fit took 100 s: compute 92%, exchange 4%, staging 1%, startup 1%, validation 1%, "
    line += "finish 1%. More workers would help most: try num_workers=8."
    assert capsys.readouterr().err.splitlines() == [line] * lines


def test_the_starts_of_the_workers_add_up_and_the_rest_is_startup():
    times = {"split": dict.fromkeys(PARTS, 2.0), "slowest": "Worker 0 on a", "excess": 1.0}
    first = {"times": times, "seconds": 12, "taken": 10, "workers": 1, "updated_values": 5}

    found = TimeBreakdown.of([first, first | {"seconds": 13, "workers": 3}], 64, 7, 30, 1)

    assert found.seconds == {"staging": 7, "startup": 6, **dict.fromkeys(PARTS, 4), "finish": 1}
    assert (found.workers, found.steps, found.excess) == (3, 20, 2)


@pytest.mark.timeout(120)
def test_real_workers_account_for_a_slow_worker_and_a_slow_callback(ranks):
    def nap(values):
        time.sleep(0.2 * own_rank())
        return values

    class SlowOnRankOne(keras.layers.Layer):
        def call(self, x):
            with tf.control_dependencies([tf.numpy_function(nap, [0.0], tf.float32)]):
                return tf.identity(x)

        def compute_output_shape(self, shape):
            return shape

    napping = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.5))
    estimator = quiet(dense(SlowOnRankOne()), batch_size=4, callbacks=[napping], exact=False)

    outcome = ranks.fit(estimator, table(60), workers=2)

    assert not outcome.error, outcome.error
    found = TimeBreakdown.of(outcome.reports[-1:], 4, 0, 0, 0)
    assert found.seconds["compute"] >= 15 * 0.2 > found.seconds["exchange"]
    assert found.seconds["callbacks"] >= 0.5 and found.seconds["input"] > 0
    assert f"Worker 1 on {socket.gethostname()} held the others up" in found.advice()
