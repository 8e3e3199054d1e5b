"""A model in MLflow gives what `transform` does."""

import base64
import json
import os
import subprocess
import sysconfig
import urllib.request
import venv
from pathlib import Path

import keras
import mlflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from mlflow.pyfunc import scoring_server
from pyspark.errors import PythonException
from pyspark.sql import functions as F

import sparktf
from sparktf import KerasModel
from tests.support import served_models
from tests.support.models import column, frame_of, quiet
from tests.support.series import Cut, forecaster, sales
from tests.support.served_models import FEATURES, ROWS, appended, assert_alike
from tests.support.servers import free_port, running, wait_until

pytestmark = pytest.mark.usefixtures("worker_here")


@pytest.fixture
def tracking(tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/runs.db")
    experiment = mlflow.create_experiment("served", (tmp_path / "artifacts").as_uri())
    with mlflow.start_run(experiment_id=experiment):
        yield
    mlflow.set_tracking_uri(None)


def without_spark(home):
    """The Python of an environment that has all else of this one."""
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "spark" not in each.name and "py4j" not in each.name:
            (packages / each.name).symlink_to(each)
    (home / "bin/uvicorn").write_text(f'#!/bin/sh\nexec {home}/bin/python -m uvicorn "$@"\n')
    (home / "bin/uvicorn").chmod(0o755)
    return home / "bin/python"


def test_a_server_without_spark_or_sparktf(spark, tracking, tmp_path):
    model, frame = served_models.with_raw_columns(spark)
    expected = appended(model, frame)
    logged, port = sparktf.mlflow.log_model(model, "model"), free_port()
    python = without_spark(tmp_path / "environment")
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{python.parent}:/usr/bin:/bin"}}
    for name in ("sparktf", "pyspark"):
        assert subprocess.run([python, "-c", f"import {name}"], **options).returncode
    path = mlflow.artifacts.download_artifacts(logged.model_uri)
    serve = [python, "-m", "mlflow", "models", "serve", "-m", path, "--env-manager=local"]
    with running(
        [*serve, "-h", "127.0.0.1", "-p", str(port)], tmp_path / "log", tree=True, **options
    ):
        cells = [[a, str(b), c, d, base64.b64encode(e).decode()] for a, b, c, d, e, _ in ROWS]
        records = [dict(zip(FEATURES, row, strict=True)) for row in cells]
        body = json.dumps({"dataframe_records": records}).encode()
        url, kind = f"http://127.0.0.1:{port}", {"Content-Type": "application/json"}
        wait_until(lambda: urllib.request.urlopen(f"{url}/ping"), "MLflow's server")
        try:
            answer = urllib.request.urlopen(
                urllib.request.Request(f"{url}/invocations", body, kind)
            )
        except urllib.error.HTTPError as error:
            pytest.fail(error.read().decode())
        assert_alike(json.load(answer)["predictions"], expected)


def telling_the_hour(frame):
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "ones")])

    def hour(columns):
        return tf.cast(columns["at"] // (3600 * 10**6) % 24 + columns["id"] % 2, tf.float32)[
            :, None
        ]

    model = KerasModel(model=network, feature_cols=["at", "id"], preprocess=hour, missing="skip")
    return model, column(model.transform(frame), "prediction").tolist()


def test_times_mean_what_they_do_in_transform_in_any_zone(spark, set_conf, tracking):
    hours = spark.range(4).selectExpr("timestamp_seconds(1700000000 + 3600 * id) at", "2 * id id")
    model, expected = telling_the_hour(hours)
    uri = sparktf.mlflow.log_model(model).model_uri
    udf = mlflow.pyfunc.spark_udf(spark, uri, env_manager="local")

    def through_udf(frame, at="at"):
        return [row[0] for row in frame.select(udf(at, "id")).collect()]

    assert through_udf(hours) == expected == [22, 23, 0, 1]
    zones = spark._jvm.java.util.TimeZone
    drivers_zone = zones.getDefault()
    try:
        for zone in ("Asia/Tokyo", "America/Denver"):  # the session's default, but not Python's
            zones.setDefault(zones.getTimeZone(zone))
            assert spark.conf.get("spark.sql.session.timeZone") == zone
            assert through_udf(hours) == expected
    finally:
        zones.setDefault(drivers_zone)
    for zone in ("Asia/Kolkata", "America/New_York"):
        set_conf("spark.sql.session.timeZone", zone)
        assert through_udf(hours) == expected
    repeated = spark.sql("SELECT timestamp'2023-11-05 06:30:00Z' at, 0L id")
    with pytest.raises(PythonException, match=r"Give the UDF unix_micros\(column\)"):
        through_udf(repeated)
    assert through_udf(repeated, F.unix_micros("at")) == [6]

    served = mlflow.pyfunc.load_model(uri)

    def as_a_server_does(**columns):
        request = {"dataframe_records": pd.DataFrame(columns, dtype=object).to_dict("records")}
        schema = served.metadata.get_input_schema()
        answer = scoring_server.invocations(json.dumps(request), "application/json", served, schema)
        return [row["prediction"] for row in json.loads(answer.response)["predictions"]]

    times = ["2020-02-29T18:13:20Z", "2020-02-29T18:13:20-05:00", "2020-02-29T18:13:20", None]
    assert as_a_server_does(at=times, id=[0, 0, 1, 0]) == [18, 23, 19, None]
    assert as_a_server_does(at=times[:2], id=[None, 1]) == [None, 24]
    with pytest.raises(Exception, match=r"The model takes \['id'\], which the rows lack"):
        served.predict(pd.DataFrame({"at": times, "di": 0}))


def test_rows_fail_and_are_skipped_as_in_transform(tracking):
    ids = keras.Input((None,), dtype="int32")
    pooled = keras.layers.GlobalAveragePooling1D()(
        keras.layers.Embedding(4, 1, mask_zero=True)(ids)
    )
    network, rows = (
        keras.Model(ids, pooled),
        pd.DataFrame({"features": [[1, 2], [0], [3]]}, [7, 7, 5]),
    )

    def served(missing):
        logged = sparktf.mlflow.log_model(KerasModel(model=network, missing=missing))
        return mlflow.pyfunc.load_model(logged.model_uri)

    strict, skipping = served("error"), served("skip")
    with pytest.raises(ValueError, match=r"predicts NaN for the row \{'features': \[0\]\}"):
        strict.predict(rows)
    with pytest.raises(ValueError, match="holds 1099511627776, which the model's int32 input"):
        strict.predict(pd.DataFrame({"features": [[2**40]]}))
    found, table = skipping.predict(rows), network.get_weights()[0][:, 0]
    assert found.index.tolist() == [7, 7, 5]
    assert found["prediction"].tolist() == pytest.approx([table[1:3].mean(), None, table[3]])
    assert skipping.predict(rows[:0]).shape == (0, 1)


def test_other_forms_of_input_and_output(spark, tracking):
    for model, frame, _ in served_models.of_other_forms(spark):
        served = mlflow.pyfunc.load_model(sparktf.mlflow.log_model(model).model_uri)
        rows = pd.DataFrame(frame.collect(), columns=frame.columns)
        rows["features"] = rows["features"].map(list)
        assert_alike(served.predict(rows).to_dict("records"), appended(model, frame))


@pytest.mark.parametrize("is_fitted", [True, pytest.param(False, marks=pytest.mark.full)])
def test_exports_and_mlflow_take_a_whole_window(spark, tracking, tmp_path, is_fitted):
    table, window = sales(), {"by": "store", "order": "day", "length": 5}
    names = ["sales", "item" if is_fitted else "price"]  # only a fit knows a column for integers
    options = {"feature_cols": names, "label_cols": ["sales"], "window": window | {"horizon": 3}}
    if is_fitted:
        model = quiet(forecaster(), **options).fit(frame_of(spark, dict(table.items())))
    else:
        model = KerasModel(model=forecaster(), **options)
    cut = Cut.of(table, 5)[:4]
    tensor, cells = cut.x(*names).astype("f"), {name: cut.x(name).tolist() for name in names}

    model.export(tmp_path / "exported")
    served = mlflow.pyfunc.load_model(sparktf.mlflow.log_model(model).model_uri)

    expected, exported = model.keras_model(tensor), tf.saved_model.load(f"{tmp_path}/exported")
    np.testing.assert_allclose(exported.serve(tensor), expected, atol=1e-5)
    found = served.predict(pd.DataFrame(cells))["prediction"].tolist()
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(ValueError, match="Each cell of 'sales' must be a window of 5 values"):
        served.predict(pd.DataFrame(cells | {"sales": [[1.0]] * 4}))
    with pytest.raises(sparktf.SparkTFError, match="sees one row at a time"):
        model.register_udf("forecast")
