import io
from types import SimpleNamespace

import pytest

from sparktf import SparkTFError, run_tensorflow_script
from sparktf.cluster.protocol import Resources
from sparktf.cluster.security import with_transport

SECURED = {"spark.authenticate": "true"}
ALLOWED = {"spark.sparktf.allowUnauthenticatedPort": "true"}
TLS, STRATEGY = ({"spark.sparktf.transport": name} for name in ("TLS", "strategy"))


class Hiding(dict):
    """The confs of a managed Spark Connect server."""

    def get(self, key, default):
        if key not in self:
            raise RuntimeError(f"[CONFIG_NOT_AVAILABLE] Configuration {key} is not available.")
        return self[key]


def uses_tls(conf, workers=2):
    return with_transport(SimpleNamespace(conf=conf), Resources(workers)).tls


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ({}, False),
        (SECURED, True),
        ({"spark.network.crypto.enabled": "true"}, True),
        (Hiding(), True),
        (TLS, True),
        (TLS | ALLOWED, True),
        (STRATEGY, False),
        (SECURED | ALLOWED, False),
        (SECURED | ALLOWED | STRATEGY, False),
        (Hiding(ALLOWED), False),
    ],
)
def test_tls_is_for_secured_clusters_and_for_those_who_ask(conf, expected):
    assert uses_tls(conf) is expected
    assert not uses_tls(conf, workers=1)


def test_the_strategy_on_a_secured_cluster_takes_an_opt_in():
    with pytest.raises(SparkTFError, match=r"authenticate switched on.*Port=true.*transport=tls"):
        uses_tls(SECURED | STRATEGY)
    assert not uses_tls(SECURED | STRATEGY, workers=1)


def test_an_unknown_transport_is_refused():
    with pytest.raises(SparkTFError, match="must be auto, strategy or tls, not 'ssl'"):
        uses_tls({"spark.sparktf.transport": "ssl"}, workers=1)


@pytest.mark.parametrize("conf", [SECURED, TLS, Hiding()])
def test_a_script_has_to_opt_in_even_to_one_worker(conf):
    spark = SimpleNamespace(conf=conf, createDataFrame=None)
    with pytest.raises(SparkTFError, match="allowUnauthenticatedPort=true"):
        run_tensorflow_script(io.StringIO("pass"), 1, session=spark)
