import inspect
from functools import partial
from operator import itemgetter

import numpy as np
import pytest

from sparktf import KerasEstimator, KerasModel, SparkTFError
from sparktf._options import has_parameter
from sparktf.ml.params import DEFAULTS


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"batchSize": 3}, "no Param `batchSize`. Did you mean `batch_size`"),
        ({"batch_size": 0}, "`batch_size` must be a whole number of at least 1, not 0"),
        ({"epochs": 1.5}, "`epochs` must be a whole number"),
        ({"num_workers": True}, "`num_workers` must be a whole number"),
        ({"feature_cols": "features"}, "must be a list of column names"),
        ({"label_cols": "price"}, r"such as \['price'\], not"),
        ({"feature_cols": []}, "at least one column"),
        ({"missing": "drop"}, '"error" or "skip" or "keep"'),
        ({"validation_split": 1}, "from 0 to below 1"),
        ({"class_weight": {0.5: 1}}, "class index"),
        ({"config": {"a": object()}}, "`config` must be a dict of"),
        ({"model": "model.keras"}, "`model` must be a compiled Keras model"),
        ({"run_id": "../x"}, "must start with a letter or digit"),
        ({"timeout": float("nan")}, "above 0"),
    ],
)
def test_a_bad_value_is_refused_when_it_is_set(params, message):
    with pytest.raises(SparkTFError, match=message):
        KerasEstimator(**params)


def test_params_behave_as_in_spark_ml():
    estimator = KerasEstimator(batch_size=np.int64(8), epochs=None)
    other = estimator.copy({estimator.batch_size: 16}).setParams(label_cols=[])
    assert [each.getOrDefault("batch_size") for each in (estimator, other)] == [8, 16]
    assert (other.uid, estimator.getOrDefault("label_cols")) == (estimator.uid, ["label"])
    assert estimator._values()["epochs"] == 1
    assert "(default: 32, current: 8)" in estimator.explainParams()
    with pytest.raises(TypeError):
        KerasEstimator(None)


@pytest.mark.parametrize("kind", [KerasEstimator, KerasModel])
def test_the_signature_and_the_docstring_show_every_param(kind):
    params = {name for name in DEFAULTS if hasattr(kind, name)}
    keywords = inspect.signature(kind).parameters
    own = {"model", "preprocess", "output", "signature"} if kind is KerasModel else set()

    assert set(keywords) == params | own
    for name in params:
        assert keywords[name].default == DEFAULTS[name]
        assert f"{name}: {getattr(kind, name).doc}" in kind.__doc__


def test_only_the_keywords_that_are_given_count_as_set():
    estimator = KerasEstimator(missing="error")

    assert [each.name for each in estimator.params if estimator.isSet(each)] == ["missing"]


def test_petastorm_beside_a_new_pyarrow_says_what_works(monkeypatch):
    from sparktf.staging import petastorm_tables

    monkeypatch.setattr(petastorm_tables.util, "find_spec", lambda name: None)
    with pytest.raises(SparkTFError, match=r"works with pyarrow 14, NumPy 1\.26 and PySpark 3\.5"):
        petastorm_tables.check_installed()


def test_only_a_parameter_that_the_user_has_left_open_is_filled():
    def preprocess(columns, training=False):
        return columns

    assert has_parameter(preprocess, "training")
    assert not has_parameter(partial(preprocess, training=False), "training")
    assert not has_parameter(itemgetter("features"), "training")
