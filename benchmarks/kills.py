"""What lost workers cost a fit, and whether they change its weights.

Run it from the project's root, as `python -m benchmarks.kills throughput|schedules|plot`.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import keras
import numpy as np

from benchmarks.disturbances import SLOTS, disturbed, start_cluster
from sparktf import SparkTFError
from tests.support.models import dense, frame_of, quiet, table

ROWS = table(3000)
KILL_SECONDS = 60
TOLERANCE = 1e-5


def network():
    keras.utils.set_random_seed(0)
    middle = [keras.layers.Dense(32), keras.layers.BatchNormalization()]
    middle += [keras.layers.Activation("tanh"), keras.layers.Dropout(0.2, seed=1)]
    optimizer = keras.optimizers.SGD(0.01, momentum=0.5)
    return dense(*middle, activation="sigmoid", optimizer=optimizer, loss="binary_crossentropy")


def throughput(spark, frame, victims, epochs):
    """Steps take a fixed time, so that the host's changing speed does not enter the ratio.

    Each fit has three kills, which are closer together if it has fewer than three epochs.
    """

    def seconds(victim):
        def acts(disturber):
            disturber.wait_for_workers()
            began = time.monotonic()
            for number in range(3 if victim else 0):
                time.sleep(began + (number + 0.5) * KILL_SECONDS * epochs / 3 - time.monotonic())
                getattr(disturber, f"kill_{victim}")()

        with disturbed(spark, 0, acts, step_seconds=0.1) as (pace, disturber):
            began = time.monotonic()
            quiet(network(), callbacks=[pace], num_workers=2, batch_size=6, epochs=epochs).fit(
                frame
            )
            return time.monotonic() - began, disturber.relaunches

    quiet(network(), num_workers=2).fit(frame)  # to warm up
    unbroken, _ = seconds(None)
    for victim in victims:
        broken, losses = seconds(victim)
        cost = (broken - unbroken) / losses
        print(
            f"{losses} {victim}s killed: {broken:.0f} s for {unbroken:.0f} s, {cost:.1f} s each, "
            f"so {1 - cost / KILL_SECONDS:.1%} of the throughput with one in {KILL_SECONDS} s"
        )


def follow_schedule(is_elastic, names, disturber):
    """One to three acts. A fit that may change its size does so at least once."""
    losses = ["kill_worker"] * 6 + ["freeze_worker"] * 2 + ["kill_executor"]
    chance = disturber.chance
    if is_elastic:
        names += chance.choice([["shrink"], ["shrink", "grow"]])
    # An elastic fit that has lost an executor grows by itself, so only its last act is a loss.
    names += chance.choices(losses, k=1 if is_elastic else chance.randint(1, 2))
    for name in names:
        getattr(disturber, name)()
    (disturber.folder / "hurry").touch()


def schedules(spark, frame, seeds):

    options = {"batch_size": 32, "epochs": 6, "validation_split": 0.1, "shuffle": True}
    estimator = quiet(network(), max_retries=3, timeout=20, **options)
    spark.conf.set("spark.sparktf.checkpointSeconds", "0.3")
    expected, passed = {}, 0
    for seed in seeds:
        transport, is_elastic, names = ("strategy", "tls")[seed % 2], seed % 4 >= 2, []
        spark.conf.set("spark.sparktf.transport", transport)
        if transport not in expected:
            unbroken = estimator.copy().setParams(num_workers=2).fit(frame)
            expected[transport] = unbroken.keras_model.get_weights()
        size = {"num_workers": SLOTS, "min_workers": 1} if is_elastic else {"num_workers": 2}
        acts = partial(follow_schedule, is_elastic, names)
        try:
            with disturbed(spark, seed, acts, step_seconds=0.1) as (pace, _):
                model = estimator.copy().setParams(callbacks=[pace], **size).fit(frame)
        except SparkTFError as error:
            print(f"{seed}: {transport}, {names} failed: {error}", flush=True)
            continue
        pairs = zip(model.keras_model.get_weights(), expected[transport], strict=True)
        difference = max(np.abs(one - other).max() for one, other in pairs)
        passed += bool(difference <= (TOLERANCE if is_elastic else 0))
        sizes = list(map(int, model.history["workers"]))
        print(f"{seed}: {transport}, {names}, {sizes} workers, off by {difference:.1g}", flush=True)
    print(f"{passed} of {len(seeds)} fits ended with the unbroken weights.")
    sys.exit(passed != len(seeds))


def plot(spark, frame):
    import matplotlib
    from matplotlib.figure import Figure

    def acts(disturber):
        for act in (disturber.shrink, disturber.shrink, disturber.grow, disturber.shrink):
            disturber.wait_for_workers()
            time.sleep(6)
            act()
        (disturber.folder / "hurry").touch()

    options = {"batch_size": 300, "epochs": 50}
    with disturbed(spark, 0, acts, step_seconds=0.1) as (pace, _):
        estimator = quiet(network(), callbacks=[pace], num_workers=SLOTS, min_workers=1, **options)
        history = estimator.fit(frame).history
    alone = network().fit(ROWS["features"], ROWS["label"], shuffle=False, verbose=0, **options)
    print("Largest difference:", np.abs(np.subtract(history["loss"], alone.history["loss"])).max())

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparktf"})
    figure, epochs = Figure(figsize=(8, 4), layout="constrained"), range(1, options["epochs"] + 1)
    loss, workers = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    loss.plot(epochs, alone.history["loss"], color="silver", lw=6, label="Keras in one process")
    loss.plot(epochs, history["loss"], ".", label="sparktf, with workers that come and go")
    loss.set(ylabel="loss")
    loss.legend()
    workers.step(epochs, history["workers"], where="mid")
    workers.set(xlabel="epoch", ylabel="workers", yticks=range(SLOTS + 1), ylim=(0, SLOTS + 0.5))
    path = Path(__file__).parents[1] / "docs/elastic.svg"
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["throughput", "schedules", "plot"])
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100), metavar=("FIRST", "END"))
    parser.add_argument("--victims", nargs="+", default=["worker", "executor"])
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as store, start_cluster(store) as spark:
        seeded = partial(schedules, seeds=range(*arguments.seeds))
        killing = partial(throughput, victims=arguments.victims, epochs=arguments.epochs)
        measures = {"throughput": killing, "schedules": seeded, "plot": plot}
        measures[arguments.measure](spark, frame_of(spark, ROWS))


if __name__ == "__main__":
    main()
