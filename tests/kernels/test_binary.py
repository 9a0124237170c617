import pytest
from binary_cases import CHANNELS, DENSE_SIZES, check_case, make_case
from hypothesis import given
from hypothesis import strategies as st


@given(
    side=st.integers(1, 7),
    inputs=st.sampled_from(CHANNELS),
    growth=st.integers(1, 3),
    stride=st.integers(1, 2),
)
def test_a_binary_convolution_equals_pytorch(side, inputs, growth, stride):
    check_case(make_case(inputs, inputs * growth, 9, stride, side))


@pytest.mark.parametrize(("taps", "inputs", "outputs"), DENSE_SIZES)
@pytest.mark.parametrize("all_differ", [False, True])
def test_a_binary_dense_layer_equals_pytorch(taps, inputs, outputs, all_differ):
    check_case(make_case(inputs, outputs, taps, all_differ=all_differ))
