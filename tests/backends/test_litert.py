import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgealign.backends import litert
from edgealign.backends.flatbuffer import Graph
from edgealign.errors import EdgealignError, ModelError


@pytest.fixture
def double():
    graph = Graph()
    x = graph.input("x", (1, 4))
    return litert.LiteNetwork(graph.serialise([graph.add(x, x)]))


def test_threads_and_copies_agree_on_changing_shapes(double):
    inputs = [np.full((1, 1 + n % 40), n, np.float32) for n in range(300)]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(double, inputs))
    for x, (y,) in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, 2 * x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(double))(inputs[7])[0], outputs[7][0])


def test_interpreters_are_reused_and_bounded(double, monkeypatch):
    for width in range(1, 50):
        double(np.zeros((1, width), np.float32))
    cached = double._local.interpreters
    kept = dict(cached)
    double(np.zeros((1, 40), np.float32))
    assert cached == kept
    assert len(cached) == litert.MAX_CACHED_SHAPES

    monkeypatch.setattr(litert, "MAX_CACHED_VALUES", 100)
    double(np.zeros((1, 200), np.float32))
    assert len(cached) == 1


@pytest.mark.parametrize("content", [b"", b"no network at all"])
def test_a_damaged_network_is_a_model_error(content):
    with pytest.raises(ModelError, match="cannot run"):
        litert.LiteNetwork(content)(np.zeros((1, 4), np.float32))


def test_a_missing_runtime_names_what_to_install(monkeypatch):
    for package in ("ai_edge_litert", "tflite_runtime"):
        monkeypatch.setitem(sys.modules, f"{package}.interpreter", None)
    with pytest.raises(EdgealignError, match="pip install ai-edge-litert"):
        litert.interpreter_class.__wrapped__()
