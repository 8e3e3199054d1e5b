"""Workers that share memory within a machine, and a network between machines."""

import pytest

from tests.integration.test_exactness import CASES, reference
from tests.support.references import assert_trained_as, fit_cases

NAMES = ["adagrad", "several buffers", "batch norm", "xla"]


@pytest.mark.parametrize(("network", "machines"), [("strategy", "aba"), ("TLS", "abb")])
def test_they_train_the_model_of_one_process(spark, network, machines):
    cases = {name: CASES[name] for name in NAMES}

    outcomes = fit_cases(spark, 3, cases, tls=network == "TLS", machines=machines)

    for name in NAMES:
        assert_trained_as(outcomes[name, 3], *reference(name))
        assert outcomes[name, 3].transport == f"shared memory and {network}"
