"""The stage that looks at each eye and at the mouth, as a model file stores it."""

import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from edgealign.errors import ModelError
from edgealign.kernels import parts as kernel
from edgealign.models.arrays import Arrays
from edgealign.models.convnet import Conv, ConvNet, check_layout, map_shapes, read_convnet
from edgealign.models.scheme import Scheme
from edgealign.settings import Settings

MIN_RING = 4
# ARKit's names, in the order of the "blendshapes" head. Left and right are the person's own.
BLENDSHAPES = (
    *(
        name + side
        for name in (
            "browDown",
            "browOuterUp",
            "eyeBlink",
            "eyeLookDown",
            "eyeLookIn",
            "eyeLookOut",
            "eyeLookUp",
            "eyeSquint",
            "mouthLowerDown",
            "mouthSmile",
            "mouthUpperUp",
        )
        for side in ("Left", "Right")
    ),
    "browInnerUp",
    "jawOpen",
    "mouthPucker",
)
HEADS = {
    "eye_closure": slice(kernel.CLOSURE_AT, kernel.HIDDEN_AT),
    "eye_hidden": slice(kernel.HIDDEN_AT, kernel.HIDDEN_AT + 2),
    "mouth_hidden": slice(kernel.HIDDEN_AT + 2, kernel.IRIS_AT),
    # For each eye, a complex multiple of the line between its corners.
    "iris": slice(kernel.IRIS_AT, kernel.LOOK_AT),
    "look": slice(kernel.LOOK_AT, kernel.BLENDSHAPES_AT),  # each eye's yaw and pitch in the head, in radians
    "blendshapes": slice(kernel.BLENDSHAPES_AT, None),
}
VALUES = kernel.BLENDSHAPES_AT + len(BLENDSHAPES)

_Share = Annotated[float, Meta(ge=0, le=1.5)]
_Logit = Annotated[float, Meta(ge=-10, le=10)]


class Heads(Mapping[str, np.ndarray]):
    """The stage's values by name. Making one cuts no slices, so what is not read costs nothing."""

    __slots__ = ("_values",)

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[HEADS[name]]

    def __contains__(self, name: object) -> bool:
        return name in HEADS

    def __iter__(self) -> Iterator[str]:
        return iter(HEADS)

    def __len__(self) -> int:
        return len(HEADS)


class Mixing(Settings, frozen=True):
    """How the networks' answers are weighed against each other and against the aligner's points."""

    # These are added to the logits. They set how often an open eye or a bare mouth is misread.
    shut_bias: _Logit = 1.8
    eye_hidden_bias: _Logit = 1.6
    mouth_hidden_bias: _Logit = 2.9
    other_shut: _Logit = 0.7  # the most that one eye adds to the other's logit of being shut
    other_hidden: _Logit = 1.0  # the same for being hidden
    own_lids: _Logit = 1.0  # the most that the aligner's lids add to the logit of being shut
    found_lids: _Logit = 1.2  # the same for the gap that the network found between them
    own_doubt: _Logit = 3.0  # the most that the aligner's doubt of the lips adds to their being hidden
    lids: _Share = 0.5  # how far the lids go towards the network's, where the two roughly agree
    wide_from: _Share = 0.3  # the openness from which the network may widen a mouth
    wide_gain: _Share = 1.03  # times the network's gap, which falls short on FairFace's widest mouths


class PartsLayout(Settings, frozen=True, tag="parts"):
    eye: tuple[Conv, ...]
    mouth: tuple[Conv, ...]
    mixing: Mixing = Mixing()

    def __post_init__(self) -> None:
        for name, layers, rows, outputs in [
            ("eye", self.eye, kernel.EYE_ROWS, kernel.EYE_OUTPUTS),
            ("mouth", self.mouth, kernel.MOUTH_ROWS, kernel.MOUTH_OUTPUTS),
        ]:
            check_layout(layers)
            shapes = map_shapes(layers, rows, kernel.COLUMNS)
            if min(map(min, shapes)) < 1 or (*shapes[-1], layers[-1].outputs) != (1, 1, outputs):
                raise ValueError(
                    f"the {name}'s layers must take {rows} rows of {kernel.COLUMNS} pixels to one pixel "
                    f"of {outputs} outputs, and their maps are {shapes}"
                )


class PartsWeights(NamedTuple):
    layout: PartsLayout
    scheme: Scheme
    eye: ConvNet
    mouth: ConvNet
    owners: np.ndarray  # (P,) int32: the part that each point moves with, or -1
    follow: np.ndarray  # as in `kernels.parts.Shaping`
    summary: np.ndarray  # (rows, SUMMARY): two dense layers, each as its bias and then a row for each input

    def step_names(self) -> list[str]:
        return ["eyes and mouth"]

    def head_names(self) -> tuple[str, ...]:
        return tuple(HEADS)


def has_rings(scheme: Scheme) -> bool:
    return min(map(len, (scheme.left_eye, scheme.right_eye, scheme.mouth))) >= MIN_RING


def index_table(*rows: tuple[int, ...] | np.ndarray) -> np.ndarray:
    """Each row's length, then its entries."""
    table = np.zeros((len(rows), 2 + max(map(len, rows))), np.int32)
    for line, row in zip(table, rows, strict=True):
        line[: 1 + len(row)] = len(row), *row
    return table


@functools.lru_cache(maxsize=8)
def ring_table(scheme: Scheme) -> np.ndarray:
    """What `kernels/rings.py` takes."""
    return index_table(scheme.left_eye, scheme.right_eye, scheme.mouth)


def read_parts(layout: PartsLayout, arrays: Arrays, scheme: Scheme) -> PartsWeights:
    if not has_rings(scheme):
        raise ModelError(f"{arrays.model_name} is damaged: its scheme has no rings round the eyes and lips")
    return PartsWeights(
        layout,
        scheme,
        read_convnet(arrays._replace(prefix=arrays.prefix + "eye."), layout.eye),
        read_convnet(arrays._replace(prefix=arrays.prefix + "mouth."), layout.mouth),
        arrays.get("owners", scheme.count, dtype=np.int32),
        arrays.get("follow", scheme.count, 3),
        arrays.get("summary", kernel.summary_inputs(scheme.count) + kernel.SUMMARY + 2, kernel.SUMMARY),
    )
