import io
import json
import logging
import os
import re
import runpy
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

import sparktf
from sparktf import SparkTFError

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_keras_works_in_a_functions_own_strategy_and_only_with_the_patches(spark):
    def train(x, y, *, rate):
        import keras
        import tensorflow as tf
        from keras.src.backend.tensorflow import trainer

        strategy = tf.distribute.experimental.MultiWorkerMirroredStrategy()

        def build():
            model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, None, True, "ones")])
            model.compile(keras.optimizers.SGD(rate), "mse", metrics=["mae"])
            return model

        def use(model):
            model.fit(x[:16], y[:16], batch_size=8, epochs=2, shuffle=False, verbose=0)
            # The last batch of 17 rows leaves one worker without any.
            return {
                "weights": model.get_weights()[0],
                "mae": model.evaluate(x, y, batch_size=8, verbose=0)[1],
                "predictions": model.predict(x, batch_size=8, verbose=0),
            }

        def fails_without(owner, name):
            mended = getattr(owner, name)
            setattr(owner, name, mended.__wrapped__)
            try:
                with strategy.scope():
                    build().fit(x, y, batch_size=8, verbose=0)
            except ValueError:
                return True
            finally:
                setattr(owner, name, mended)
            return False

        with strategy.scope():
            together = use(build())
        needed = [
            fails_without(keras.Model, "_maybe_symbolic_build"),
            fails_without(trainer, "reduce_per_replica"),
        ]
        return json.loads(os.environ["TF_CONFIG"])["task"]["index"], together, use(build()), needed

    x = np.random.default_rng(0).normal(size=(17, 3)).astype("float32")
    results = sparktf.run(train, num_workers=2, args=(x, x[:, :1] * 3), kwargs={"rate": 0.1})

    assert [rank for rank, *_ in results] == [0, 1]
    for _, together, alone, needed in results:
        for name, expected in alone.items():
            np.testing.assert_allclose(together[name], expected, atol=1e-5, err_msg=name)
        assert needed == [True, True], "Keras no longer needs this patch"


@pytest.mark.parametrize("shares_memory", [True, False])
def test_a_functions_own_loop_gets_every_row_once_without_waiting(spark, set_conf, shares_memory):
    def add_up():
        import tensorflow as tf

        strategy = tf.distribute.MultiWorkerMirroredStrategy()

        def uneven(context):
            rank = context.input_pipeline_id
            return tf.data.Dataset.range(100 * rank, 100 * rank + 3 + 4 * rank).batch(2)

        @tf.function(reduce_retracing=True)
        def total(batch):
            return strategy.reduce("SUM", strategy.run(tf.reduce_sum, (batch,)), None)

        @tf.function
        def in_a_graph(dataset):
            found = tf.constant(0, tf.int64)
            for batch in dataset:
                found += total(batch)
            return found

        whole = strategy.experimental_distribute_dataset(tf.data.Dataset.range(9).batch(4))
        datasets = [whole, strategy.distribute_datasets_from_function(uneven)]
        totals = [[int(total(batch)) for batch in each] for each in datasets * 2]
        graph = total.get_concrete_function(tf.TensorSpec([None], tf.int64)).graph
        return {
            "totals": [*totals, [int(in_a_graph(each)) for each in datasets]],
            "prefetches": not isinstance(iter(whole)._iterators[0]._iterator, tf.data.Iterator),
            "uses grpc": "CollectiveReduceV2" in {op.type for op in graph.get_operations()},
        }

    set_conf("spark.sparktf.sharedMemory", shares_memory)
    totals = [*[[6, 22, 8], [202, 207, 209, 106]] * 2, [36, 724]]
    expected = {"totals": totals, "prefetches": False, "uses grpc": not shares_memory}

    assert sparktf.run(add_up, num_workers=2) == [expected] * 2


def test_a_script_gets_arguments_and_data_and_is_retried(spark, tmp_path, caplog):
    script = tmp_path / "my script.py"
    source = """
        import json, pathlib, sys
        from sparktf import gen_tensorflow_dataset

        out = pathlib.Path(sys.argv[1])
        if not out.exists():
            out.touch()
            raise OSError("only the first time")
        rows = gen_tensorflow_dataset((frame[["a.b", "vector"]], frame["text"], array, series))
        seen = {
            "name": __name__,
            "argv": sys.argv[2:],
            "shape": frame[["a.b", "vector"]].shape,
            "rows": [[a.tolist(), b.decode(), int(c), int(d)]
                     for a, b, c, d in rows.as_numpy_iterator()],
        }
        never_closed = open(out, "w")
        json.dump(seen, never_closed)
        print("all read")
        sys.exit(0)
    """
    script.write_text(textwrap.dedent(source))
    rows = [(i, Vectors.sparse(2, {1: i / 2}), f"é{i}") for i in range(5)]
    frame = spark.createDataFrame(
        spark.sparkContext.parallelize(rows, 7), ["a.b", "vector", "text"]
    )
    data = {"frame": frame, "array": np.arange(5), "series": pd.Series(range(10, 15))}
    arguments = [str(tmp_path / "out"), "two words", "$HOME; `x`"]

    with caplog.at_level(logging.INFO, "sparktf.worker"):
        result = sparktf.run_tensorflow_script(
            script, 1, data=data, command_argv=arguments, retry_when_fail=True, session=spark
        )

    assert result == {"status": "ok"}
    assert json.loads((tmp_path / "out").read_text()) == {
        "name": "__main__",
        "argv": arguments[1:],
        "shape": [5, 3],
        "rows": [[[i, 0, i / 2], f"é{i}", i, 10 + i] for i in range(5)],
    }
    assert "[rank 0] all read" in caplog.messages


def test_an_error_names_the_rank_and_the_scripts_line(spark):
    source = """
        import json, os, time
        if json.loads(os.environ["TF_CONFIG"])["task"]["index"] == 1:
            {}["missing"]
        time.sleep(1000)
    """
    with pytest.raises(SparkTFError, match=r"Rank 1 .* raised KeyError") as caught:
        sparktf.run_tensorflow_script(io.StringIO(textwrap.dedent(source)), 2)
    assert re.search(r'script.py", line 4, in <module>\n +\{\}\["missing"\]', str(caught.value))


def test_what_cannot_run_is_refused_before_a_worker_starts(spark):
    with pytest.raises(SparkTFError, match="needs 4 task slots"):
        sparktf.run(print, num_workers=4)
    with pytest.raises(SparkTFError, match=r"data\['rows'\] has no rows"):
        sparktf.run_tensorflow_script(io.StringIO(""), 1, data={"rows": spark.range(0)})


def test_the_example(spark, monkeypatch, caplog):
    monkeypatch.setattr(sys, "argv", ["submit.py", "--epochs", "15"])
    with caplog.at_level(logging.INFO, "sparktf.worker"):
        runpy.run_path(str(EXAMPLES / "script/submit.py"), run_name="__main__")
    accuracies = dict(re.findall(r"\[rank (\d)\] Test accuracy: (\S+)", caplog.text))
    assert accuracies["0"] == accuracies["1"]
    assert float(accuracies["0"]) > 0.85
