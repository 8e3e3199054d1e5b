"""Whether a fit's advice helps: `advice.py [input] [compute] [exchange] [batch]`.

Each fit is made to be bound by one thing, and is then run again as its advice says.
"""

import re
import sys
import tempfile

import keras
import workloads
from clocks import timed

from sparktf import KerasEstimator
from sparktf.engine import timings

CACHE = "spark.sparktf.cacheSize"


def network(*widths):
    layers = [keras.layers.Dense(width, "relu") for width in widths]
    model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    return model


# The hidden layers, the Params and the confs of each.
FITS = {
    "input": ([], {"num_workers": 1, "batch_size": 8192, "epochs": 60}, {CACHE: "4m"}),
    "compute": ([1024, 1024], {"num_workers": 1, "batch_size": 2048, "epochs": 2}, {}),
    "exchange": (
        [16],
        {"num_workers": 2, "batch_size": 64, "epochs": 6},
        {"spark.sparktf.transport": "strategy", "spark.sparktf.sharedMemory": "false"},
    ),
    "batch": ([16], {"num_workers": 1, "batch_size": 8, "epochs": 3}, {}),
}


def main(names):
    spark, said = workloads.session(), []
    # It gives advice however short the fit is.
    timings.TimeBreakdown.report = lambda breakdown, *_: said.append(breakdown.advice())

    def fit(widths, params, confs):
        for name, value in confs.items():
            spark.conf.set(name, value)
        estimator = KerasEstimator(model=network(*widths), verbose=0, **params)
        seconds, model = timed(lambda: estimator.fit(frame))
        for name in confs:
            spark.conf.unset(name)
        split = {part: round(each, 1) for part, each in model.timings.items() if each > 0.05}
        return f"{seconds:.1f} s {split}"

    with tempfile.TemporaryDirectory() as folder:
        frame = workloads.cached_frame(spark, "mlp", 100_000, folder)
        fit([], {"batch_size": 8192}, {})  # to warm up
        for name in names or FITS:
            widths, params, confs = FITS[name]
            print(f"{name}: {fit(widths, params, confs)}\n  {said[-1]}", flush=True)
            advised = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", said[-1])}
            larger_cache = {CACHE: "512m"} if CACHE in said[-1] else {}
            print(f"  then: {fit(widths, params | advised, confs | larger_cache)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
