"""The algorithms and the messages' heads, between ranks that are threads with queues."""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparktf import SparkTFError
from sparktf.exchange.calls import CALL_BYTES, Call, check_same_call
from sparktf.exchange.rounds import Rounds, peers_of

SIZES = st.integers(1, 9)
SHAPES = st.lists(st.integers(0, 7), max_size=3)
DTYPES = st.sampled_from(["float16", "float32", "float64", "int64"])
ALWAYS_SMALL, ALWAYS_LARGE = 1 << 30, 0
NUMBERS = st.integers(0, 2**64 - 1)
CALLS = st.builds(Call, NUMBERS, st.sampled_from(["sum", "gather"]), DTYPES, NUMBERS)


def on_ranks(size, small_bytes, work):
    """Each rank's result, and to whom it sent how many bytes in each round."""
    pipes = {(rank, peer): SimpleQueue() for rank in range(size) for peer in peers_of(rank, size)}
    sent = defaultdict(list)

    def one(rank):
        def swap(to, outgoing, source, incoming):
            message = b"".join(each.tobytes() for each in outgoing)
            sent[rank].append((to, len(message)))
            pipes[rank, to].put(message)
            message = pipes[source, rank].get(timeout=10)
            for each in incoming:
                each[:] = np.frombuffer(message, each.dtype, each.size)
                message = message[each.nbytes :]
            assert not message

        return work(rank, Rounds(rank, size, swap, small_bytes))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(one, range(size))), sent


@given(SIZES, SHAPES, DTYPES, st.sampled_from([ALWAYS_SMALL, ALWAYS_LARGE]))
def test_all_ranks_get_the_same_bits_of_the_sum(size, shape, dtype, small_bytes):
    random = np.random.default_rng(size)
    whole = random.integers(-99, 99, (size, *shape)).astype(dtype)
    rounded = random.normal(0, 99, (size, *shape)).astype(dtype)
    before = rounded.copy()

    def work(rank, rounds):
        return rounds.sum(whole[rank, ...]), rounds.sum(rounded[rank, ...]).tobytes()

    results, _ = on_ranks(size, small_bytes, work)

    for total, bits in results:
        np.testing.assert_array_equal(total, whole.sum(0, dtype), strict=True)
        assert bits == results[0][1]
    np.testing.assert_array_equal(rounded, before)


@given(SIZES, st.integers(0, 20), DTYPES)
def test_a_gather_has_a_row_for_each_rank(size, length, dtype):
    rows = np.arange(size * length).reshape(size, length).astype(dtype)
    for found in on_ranks(size, 0, lambda rank, rounds: rounds.gather(rows[rank]))[0]:
        np.testing.assert_array_equal(found, rows, strict=True)


@pytest.mark.parametrize("size", [*range(2, 10), 33])
def test_small_sums_take_few_rounds_and_large_ones_few_bytes(size):
    array, depth = np.ones(size * 10), math.ceil(math.log2(size))
    _, small = on_ranks(size, ALWAYS_SMALL, lambda rank, rounds: rounds.sum(array))
    _, large = on_ranks(size, ALWAYS_LARGE, lambda rank, rounds: rounds.sum(array))
    for rank in range(size):
        assert (len(small[rank]), len(large[rank])) == (depth, 1 + 2 * depth)
        assert sum(count for _, count in large[rank]) == 2 * (size - 1) * array.nbytes // size
        assert small[rank][0][0] == large[rank][0][0] == (rank - 1) % size


@given(CALLS, CALLS)
def test_calls_pass_only_if_they_are_equal(one, other):
    assert Call.unpack(one.pack()) == one
    check_same_call(one.pack(), 1, one.pack())
    if one != other:
        with pytest.raises(SparkTFError, match=f"at {one}, and rank 1 at {other}"):
            check_same_call(one.pack(), 1, other.pack())


@given(st.binary(min_size=CALL_BYTES, max_size=CALL_BYTES))
def test_garbage_in_place_of_a_call_is_a_plain_error(garbage):
    with pytest.raises(SparkTFError, match="out of step"):
        check_same_call(Call(3, "sum", "float32", 5).pack(), 1, garbage)
