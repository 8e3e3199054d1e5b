"""How the benchmarks take and report times. Also runs under the peers' Keras 2."""

import statistics
import time


def timed(action):
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def rows_per_second(actions, rows, rounds):
    """The actions take turns, after one round to warm up."""
    seconds = {name: [] for name in actions}
    for _ in range(rounds + 1):
        for name, action in actions.items():
            seconds[name].append(timed(action)[0])
    return {name: [rows / one for one in each[1:]] for name, each in seconds.items()}


def epoch_clock(keras, file):
    """Appends each epoch's duration to `file`, on whichever process it runs in."""

    class Clock(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.started = time.perf_counter()

        def on_epoch_end(self, epoch, logs=None):
            with open(file, "a") as log:
                print(epoch, time.perf_counter() - self.started, file=log)

    return Clock()


def step_ms(file, steps):
    """The first epoch is left out, since it includes tracing."""
    with open(file) as log:
        epochs = [float(line.split()[1]) for line in log if not line.startswith("0 ")]
    return 1000 * statistics.median(epochs) / steps


def spread(values):
    return f"{statistics.median(values):,.3f} ({min(values):,.3f} to {max(values):,.3f})"
