"""A kernel's sums move an unused row as the optimizer's own steps do, one after another."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf.training.idle_steps import SGD, Adam, Gradient, RMSprop

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
momenta = st.sampled_from([0.0, 0.5, 0.9, 0.95])
epsilons = st.sampled_from([1e-12, 1e-7, 1e-3, 1.0])
rules = st.one_of(
    st.builds(Adam, momenta, st.sampled_from([0.98, 0.99, 0.999, 0.9999]), epsilons, st.booleans()),
    st.just(Adam(0.9, 0.95, 1e-8, False)),
    st.builds(RMSprop, st.just(0.9), momenta.filter(bool), epsilons, st.booleans()),
    st.builds(SGD, st.sampled_from([0.5, 0.9, 0.99]), st.booleans()),
)


@settings(max_examples=40)
@given(rules, st.integers(1, 3000), st.integers(1, 5000), st.integers(0, 99))
def test_the_drift_is_that_of_the_steps_to_within_float32s_rounding(rule, gap, first, seed):
    random, kernel = np.random.default_rng(seed), rule.kernel(FLOAT32)
    rates = 10 ** random.uniform(-4, -2, gap + 1)
    sizes = rule.step_size(np, rates, first + np.arange(gap + 1.0))
    gradient = np.logspace(-14, 2, 50)
    empty = [np.zeros(50)] * len(rule.decays(FLOAT32))
    _, start = rule.update(np, empty, Gradient(gradient, gradient**2), sizes[0])

    slots, moved = start, 0
    for size in sizes[1:]:
        change, slots = rule.update(np, slots, Gradient(0, 0), size)
        moved += change

    factors = np.broadcast_to(rule.kernel_factor(sizes[1:]), gap)[: len(kernel)]
    np.testing.assert_allclose(rule.drift(np, start, factors @ kernel[:gap]), moved, rtol=3e-6)
    for old, new, factor in zip(start, slots, rule.decays(FLOAT64), strict=True):
        np.testing.assert_allclose(old * factor**gap, new, rtol=1e-9, atol=1e-300)


def test_adams_defaults_take_three_terms():
    assert Adam(0.9, 0.999, 1e-7, False).kernel(FLOAT32).shape[1] == 3


@pytest.mark.parametrize(
    "rule",
    [
        Adam(0.9, 0.8, 1e-7, False),  # whose steps grow while the row is unused
        Adam(0.9, 0.85, 1e-7, False),
        Adam(0.9, 0.0, 1e-7, False),
        Adam(0.9, 0.999, 0.0, False),
        SGD(1.0, False),
        RMSprop(0.9, 0.9999, 1e-7, False),
    ],
    ids=str,
)
def test_there_is_no_kernel_where_none_is_accurate(rule):
    assert rule.kernel(FLOAT32) is None
