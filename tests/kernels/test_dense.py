import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgealign.backends.packing import joined, pack_dense
from edgealign.kernels.dense import dense
from edgealign.models.arrays import Dense


def run_dense(layer, inputs, relu):
    matrix, factors = pack_dense(layer)
    room = len(inputs) + matrix.shape[1] + 64
    values = np.full(room, np.nan, np.float32)
    values[: len(inputs)] = inputs
    weights = joined([matrix], np.int8), joined([factors], np.float32)
    dense(
        values,
        len(inputs),
        matrix.shape[1],
        relu,
        *weights,
        np.ones(room, np.int16),
        np.ones(2 * room, np.int32),
    )
    return values[: len(layer.bias)]


@given(
    inputs=st.integers(1, 300),
    outputs=st.integers(1, 150),
    active=st.sampled_from([0, 0.05, 0.3, 1]),
    relu=st.booleans(),
)
def test_dense_matches_floats_at_awkward_sizes(inputs, outputs, active, relu):
    random = np.random.default_rng(inputs)
    weight = random.integers(-127, 128, (outputs, inputs)).astype(np.int8)
    layer = Dense(weight, *random.uniform([[0.001], [-1]], [[0.01], [1]], (2, outputs)).astype(np.float32))
    values = (random.normal(size=inputs) * (random.random(inputs) < active)).astype(np.float32)
    expected = layer.as_float() @ values + layer.bias
    np.testing.assert_allclose(
        run_dense(layer, values, relu), expected.clip(0) if relu else expected, atol=5e-3
    )


@pytest.mark.parametrize("inputs", [500, 600, 25_000])
def test_the_largest_sums_do_not_overflow(inputs):
    layer = Dense(np.full((3, inputs), -128, np.int8), np.ones(3, np.float32), np.zeros(3, np.float32))
    np.testing.assert_allclose(run_dense(layer, np.full(inputs, -3.0), False), 384 * inputs, rtol=1e-5)
