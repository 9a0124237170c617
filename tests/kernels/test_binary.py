import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgealign.backends.packing import pack_binary, pad_to
from edgealign.kernels.binary import WORD, binary_convolution, binary_dense, pack_picture, pack_signs
from edgealign_tools.export.refiner import pack_layer
from edgealign_tools.train.refiner_network import BinaryLayer


def exact_layer(inputs, outputs, taps, stride):
    """Every factor is a multiple of a power of two, so that floats do not round and results can be equal."""
    torch.manual_seed(inputs)
    layer = BinaryLayer(inputs, outputs, taps, stride).eval().requires_grad_(False)
    layer.norm.eps = 2.0**-10
    layer.norm.running_var -= layer.norm.eps
    for factor in (layer.threshold, layer.slope, layer.norm.weight, layer.norm.bias, layer.norm.running_mean):
        factor.copy_(torch.randint(-8, 9, factor.shape) / 8)
    return layer


@given(
    side=st.integers(1, 7),
    inputs=st.sampled_from([1, 7, 24, 63, 64, 65, 100, 128, 200, 256]),
    growth=st.integers(1, 3),
    stride=st.sampled_from([1, 2]),
)
def test_a_binary_convolution_equals_pytorch(side, inputs, growth, stride):
    layer = exact_layer(inputs, inputs * growth, 9, stride)
    picture = torch.randint(-8, 9, (1, inputs, side * stride, side * stride)) / 8
    thresholds, signs, factors = pack_binary(pack_layer(layer))
    words = np.full((side * stride + 2) ** 2 * len(thresholds) // WORD, 2**64 - 1, np.uint64)
    pack_picture(pad_to(picture[0].permute(1, 2, 0).numpy(), WORD).ravel(), side * stride, thresholds, words)
    shortcut = torch.nn.functional.avg_pool2d(picture, stride)[0].repeat(growth, 1, 1).permute(1, 2, 0)
    values = np.ascontiguousarray(pad_to(shortcut.numpy(), WORD))
    binary_convolution(
        words.view(np.uint8), len(thresholds) // 8, side, stride, signs, factors, values.ravel()
    )
    expected = layer(picture, torch.ones(()))[0].permute(1, 2, 0).numpy()
    np.testing.assert_array_equal(values, pad_to(expected, WORD))


@pytest.mark.parametrize(
    ("taps", "inputs", "outputs"), [(1, 1, 1), (5, 70, 65), (68, 128, 100), (600, 128, 3)]
)
@pytest.mark.parametrize("all_differ", [False, True])
def test_a_binary_dense_layer_equals_pytorch(taps, inputs, outputs, all_differ):
    layer, features = exact_layer(inputs, outputs, taps, None), torch.randint(-8, 9, (1, taps, inputs)) / 8
    if all_differ:
        layer.weight.fill_(1)
        features.fill_(-2)
    thresholds, signs, factors = pack_binary(pack_layer(layer))
    words, flat = np.zeros(taps * len(thresholds) // WORD, np.uint64), pad_to(features.numpy(), WORD).ravel()
    for tap in range(taps):
        pack_signs(flat, tap * len(thresholds), thresholds, words, tap * len(thresholds) // WORD)
    values = np.zeros(len(factors) // 3, np.float32)
    binary_dense(words.view(np.uint8), signs, factors, values)
    np.testing.assert_array_equal(values[:outputs], layer(features, torch.ones(()))[0].numpy())
