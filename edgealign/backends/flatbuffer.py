"""Writes float networks as `.tflite` files, with no TensorFlow.

Field numbers and codes are those of TFLite's `schema.fbs`. Only version 1 of each operator is used, so
every runtime opens the result. Pictures are laid out `(batch, height, width, channels)`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import flatbuffers
import numpy as np

_SCHEMA_VERSION = 3
_TYPES: dict[type, int] = {np.float32: 0, np.int32: 2}
_SAME, _VALID = 0, 1
_RELU6 = 3  # as a fused activation; none is 0 and ReLU is 1
_PAD_TO = 16  # the runtime reads weights in place, with vector loads

# An operator's name: its BuiltinOperator code, and the BuiltinOptions code of its table of options.
_OPERATORS = {
    "ADD": (0, 11),
    "AVERAGE_POOL_2D": (1, 5),
    "BATCH_MATMUL": (126, 101),
    "CONCATENATION": (2, 10),
    "CONV_2D": (3, 1),
    "DEPTHWISE_CONV_2D": (4, 2),
    "FULLY_CONNECTED": (9, 8),
    "GATHER": (36, 23),
    "MUL": (18, 21),
    "PAD": (34, 0),
    "PRELU": (54, 0),
    "RESHAPE": (22, 0),
    "SOFTMAX": (25, 9),
    "SQRT": (75, 0),
    "SUB": (41, 28),
}

# A table's fields in the schema's order: each is a flatbuffers scalar type, or "Offset", with its value.
Fields = Sequence[tuple[str, int]]


class Value(NamedTuple):
    """A tensor of a graph. The runtime works shapes out again when an input is resized."""

    number: int
    shape: tuple[int, ...]


class Graph:
    """Add inputs and operators in the order that they run, then call `serialise`."""

    def __init__(self) -> None:
        self._tensors: list[tuple[str, tuple[int, ...], type, np.ndarray | None]] = []
        self._operators: list[tuple[str, list[Value], Value, Fields]] = []
        self._inputs: list[Value] = []

    def input(self, name: str, shape: Sequence[int], dtype: type = np.float32) -> Value:
        self._inputs.append(self._tensor(name, shape, dtype))
        return self._inputs[-1]

    def constant(self, array: np.ndarray | Sequence, dtype: type = np.float32) -> Value:
        values: np.ndarray = np.ascontiguousarray(array, dtype)
        return self._tensor("constant", values.shape, dtype, values)

    def convolve(
        self,
        x: Value,
        weight: np.ndarray,
        bias: np.ndarray,
        stride: int = 1,
        relu: bool = False,
        padded: bool = True,
    ) -> Value:
        """`weight` is PyTorch's `(out, in, k, k)`, or `(channels, 1, k, k)` for a depthwise convolution.

        Padding is TFLite's "same": sides become `ceil(side / stride)`, and an odd pixel of padding goes
        at the bottom and right.
        """
        taps = 1 if padded else weight.shape[2]
        shape = (x.shape[0], *((side - taps) // stride + 1 for side in x.shape[1:3]), len(weight))
        window = [("Int8", _SAME if padded else _VALID), ("Int32", stride), ("Int32", stride)]
        if weight.shape[1] == x.shape[3]:
            inputs = [x, self.constant(weight.transpose(0, 2, 3, 1)), self.constant(bias)]
            return self._apply("CONV_2D", inputs, shape, [*window, ("Int8", relu)])
        if weight.shape[:2] != (x.shape[3], 1):
            raise ValueError(f"a weight of shape {weight.shape} does not fit {x.shape[3]} channels")
        inputs = [x, self.constant(weight.transpose(1, 2, 3, 0)), self.constant(bias)]
        return self._apply("DEPTHWISE_CONV_2D", inputs, shape, [*window, ("Int32", 1), ("Int8", relu)])

    def dense(self, x: Value, weight: np.ndarray, bias: np.ndarray, relu: bool = False) -> Value:
        """`x` is `(batch, in)` and `weight` is `(out, in)`."""
        inputs = [x, self.constant(weight), self.constant(bias)]
        return self._apply("FULLY_CONNECTED", inputs, (x.shape[0], len(weight)), [("Int8", relu)])

    def add(self, a: Value, b: Value, relu: bool = False) -> Value:
        return self._apply("ADD", [a, b], np.broadcast_shapes(a.shape, b.shape), [("Int8", relu)])

    def subtract(self, a: Value, b: Value) -> Value:
        return self._apply("SUB", [a, b], np.broadcast_shapes(a.shape, b.shape), [("Int8", 0)])

    def multiply(self, a: Value, b: Value, relu6: bool = False) -> Value:
        return self._apply("MUL", [a, b], np.broadcast_shapes(a.shape, b.shape), [("Int8", _RELU6 * relu6)])

    def matmul(self, a: Value, b: Value) -> Value:
        """`(batch, m, k)` by `(batch, k, n)`."""
        return self._apply("BATCH_MATMUL", [a, b], (*a.shape[:2], b.shape[2]), [("Bool", False)])

    def prelu(self, x: Value, slopes: np.ndarray) -> Value:
        return self._apply("PRELU", [x, self.constant(slopes)], x.shape, [])

    def softmax(self, x: Value) -> Value:
        return self._apply("SOFTMAX", [x], x.shape, [("Float32", 1)])

    def sqrt(self, x: Value) -> Value:
        return self._apply("SQRT", [x], x.shape, [])

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        """As `numpy.take`."""
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self._apply("GATHER", [x, indices], shape, [("Int32", axis)])

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Join along the last axis."""
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        return self._apply("CONCATENATION", list(parts), shape, [("Int32", len(shape) - 1)])

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self._apply("RESHAPE", [x, self.constant(shape, np.int32)], shape, [])

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, (1, math.prod(x.shape)))

    def pad(self, x: Value, pixels: int) -> Value:
        """Zeros on all four sides."""
        amounts = self.constant([(0, 0), (pixels, pixels), (pixels, pixels), (0, 0)], np.int32)
        shape = (x.shape[0], x.shape[1] + 2 * pixels, x.shape[2] + 2 * pixels, x.shape[3])
        return self._apply("PAD", [x, amounts], shape, [])

    def average_pool(self, x: Value, size: int) -> Value:
        shape = (x.shape[0], x.shape[1] // size, x.shape[2] // size, x.shape[3])
        return self._apply("AVERAGE_POOL_2D", [x], shape, [("Int8", _VALID), *[("Int32", size)] * 4])

    def serialise(self, outputs: Sequence[Value]) -> bytes:
        writer = _Writer()
        buffers, tensors = [writer.table([])], []  # buffer 0 is the empty one, for computed tensors
        for name, shape, dtype, values in self._tensors:
            if values is not None:
                buffers.append(writer.table([("Offset", writer.aligned_bytes(values))]))
            fields = [
                ("Offset", writer.integers(shape)),
                ("Int8", _TYPES[dtype]),
                ("Uint32", 0 if values is None else len(buffers) - 1),
                ("Offset", writer.CreateString(name)),
            ]
            tensors.append(writer.table(fields))
        names = sorted({name for name, *_ in self._operators})
        operators = []
        for name, inputs, output, options in self._operators:
            fields = [
                ("Uint32", names.index(name)),
                ("Offset", writer.integers([value.number for value in inputs])),
                ("Offset", writer.integers([output.number])),
                ("Uint8", _OPERATORS[name][1]),
                ("Offset", writer.table(options) if options else 0),
            ]
            operators.append(writer.table(fields))
        subgraph = [
            writer.tables(tensors),
            writer.integers([value.number for value in self._inputs]),
            writer.integers([value.number for value in outputs]),
            writer.tables(operators),
        ]
        codes = [
            writer.table([("Int8", code), ("Offset", 0), ("Int32", 1), ("Int32", code)])
            for code in (_OPERATORS[name][0] for name in names)
        ]
        model = [
            writer.tables(codes),
            writer.tables([writer.table([("Offset", offset) for offset in subgraph])]),
            writer.CreateString("edgealign"),
            writer.tables(buffers),
        ]
        root = writer.table([("Uint32", _SCHEMA_VERSION), *[("Offset", offset) for offset in model]])
        writer.Finish(root, file_identifier=b"TFL3")
        return bytes(writer.Output())

    def _tensor(
        self, name: str, shape: Sequence[int], dtype: type = np.float32, values: np.ndarray | None = None
    ) -> Value:
        self._tensors.append((name, tuple(shape), dtype, values))
        return Value(len(self._tensors) - 1, tuple(shape))

    def _apply(self, operator: str, inputs: list[Value], shape: Sequence[int], options: Fields) -> Value:
        output = self._tensor(f"{operator.lower()}_{len(self._operators)}", shape)
        self._operators.append((operator, inputs, output, options))
        return output


class _Writer(flatbuffers.Builder):
    def table(self, fields: Fields) -> int:
        self.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            if kind == "Offset":
                self.PrependUOffsetTRelativeSlot(slot, value, 0)
            else:
                getattr(self, f"Prepend{kind}Slot")(slot, value, 0)
        return self.EndObject()

    def tables(self, offsets: Sequence[int]) -> int:
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()

    def integers(self, values: Sequence[int]) -> int:
        return self.CreateNumpyVector(np.array(values, np.int32))

    def aligned_bytes(self, values: np.ndarray) -> int:
        self.Prep(_PAD_TO, values.nbytes)
        return self.CreateByteVector(values.tobytes())
