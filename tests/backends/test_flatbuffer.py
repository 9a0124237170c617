import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from edgealign.backends.flatbuffer import Graph
from edgealign.backends.litert import LiteNetwork


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def run(build, *inputs):
    graph = Graph()
    output = build(graph, *(graph.input(f"x{n}", x.shape) for n, x in enumerate(inputs)))
    (result,) = LiteNetwork(graph.serialise([output]))(*inputs)
    assert result.shape == output.shape
    return result


def in_torch(operation, x):
    return operation(torch.from_numpy(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()


sides, channels = st.integers(1, 13), st.integers(1, 9)


@given(sides, sides, channels, st.integers(1, 6), st.integers(1, 4), st.booleans(), st.booleans())
def test_convolutions_match_pytorch(height, width, depth, size, stride, depthwise, relu):
    x = normal(2, height, width, depth)
    weight = normal(depth, 1, size, size) if depthwise else normal(5, depth, size, size)
    bias = normal(len(weight))
    across, down = (max((side - 1) // stride * stride + size - side, 0) for side in (width, height))

    def reference(x):
        x = F.pad(x, (across // 2, across - across // 2, down // 2, down - down // 2))
        y = F.conv2d(x, torch.tensor(weight), torch.tensor(bias), stride, groups=depth if depthwise else 1)
        return y.relu() if relu else y

    result = run(lambda graph, x: graph.convolve(x, weight, bias, stride, relu), x)
    np.testing.assert_allclose(result, in_torch(reference, x), atol=1e-4)


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (lambda graph, x: graph.pad(x, 2), lambda x: F.pad(x, (2, 2, 2, 2))),
        (lambda graph, x: graph.average_pool(x, 2), lambda x: F.avg_pool2d(x, 2)),
        (lambda graph, x: graph.softmax(x), lambda x: x.softmax(1)),
        (lambda graph, x: graph.sqrt(graph.multiply(x, x)), torch.abs),
        (lambda graph, x: graph.prelu(x, normal(3)), lambda x: F.prelu(x, torch.tensor(normal(3)))),
        (lambda graph, x: graph.subtract(x, graph.constant([2.0])), lambda x: x - 2),
        (lambda graph, x: graph.gather(x, graph.constant([4, 0], np.int32), 1), lambda x: x[:, :, [4, 0]]),
        (lambda graph, x: graph.add(x, x, relu=True), lambda x: (2 * x).relu()),
        (lambda graph, x: graph.multiply(x, graph.constant([9.0]), relu6=True), lambda x: F.relu6(9 * x)),
        (lambda graph, x: graph.concatenate([x, graph.add(x, x)]), lambda x: torch.cat([x, 2 * x], 1)),
    ],
)
def test_other_operators_match_pytorch(build, reference):
    x = normal(1, 7, 6, 3)
    np.testing.assert_allclose(run(build, x), in_torch(reference, x), atol=1e-5)


def test_a_dense_layer_over_two_inputs():
    a, b, weight, bias = normal(2, 3, 4), normal(2, 5), normal(7, 17), normal(7)

    def build(graph, a, b):
        return graph.dense(graph.concatenate([graph.reshape(a, (2, 12)), b]), weight, bias, relu=True)

    expected = np.maximum(np.hstack([a.reshape(2, 12), b]) @ weight.T + bias, 0)
    np.testing.assert_allclose(run(build, a, b), expected, atol=1e-5)


def test_a_batch_of_matrices():
    a, b = normal(5, 3, 4), normal(5, 4, 2)
    np.testing.assert_allclose(run(Graph.matmul, a, b), a @ b, atol=1e-5)


def test_a_weight_that_does_not_fit_is_refused():
    graph = Graph()
    with pytest.raises(ValueError, match="does not fit 3 channels"):
        graph.convolve(graph.input("x", (1, 4, 4, 3)), normal(4, 2, 1, 1), normal(4))
