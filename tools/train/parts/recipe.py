"""The settings of a `parts` recipe."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from edgealign.models.convnet import Conv
from edgealign.models.parts import Mixing, PartsLayout
from edgealign.models.scheme import Scheme
from edgealign.settings import Settings
from edgealign_tools.train.loop import Schedule


class Source(Settings, frozen=True):
    """Rendered heads, a set with iBUG's 68 points, or portraits with FaceLandmarker's `meshes`."""

    source: str
    meshes: str | None = None
    marks: str | None = None  # a file of `faces.Marks`, which corrects the meshes
    weight: Annotated[float, Meta(gt=0)] = 1.0  # the set's share of the samples, against the others'
    most: Annotated[int, Meta(ge=1)] | None = None  # use only the first so many faces
    gaping: Annotated[int, Meta(ge=0, le=1_000_000)] = 0  # more mouths, made by drawing a jaw down


class Recipe(Settings, frozen=True, kw_only=True):
    kind: str
    sets: Annotated[tuple[Source, ...], Meta(min_length=1)]
    schedule: Schedule
    start_from: str | None = None  # a run or a model whose eye and mouth networks are taken over
    aligner: str | None = None  # with it, those networks stay as they are and are fitted to this model
    eye: tuple[Conv, ...] = ()
    mouth: tuple[Conv, ...] = ()
    textures: str | None = None  # photographs, pieces of which pattern the drawn covers
    covers: Annotated[int, Meta(ge=1, le=100_000)] = 12_000  # how many are drawn for each part
    mixing: Mixing = Mixing()

    def __post_init__(self) -> None:
        if self.aligner and not self.start_from:
            raise ValueError("`aligner` needs `start_from`: the run or model that has the networks")
        if self.start_from and (self.eye or self.mouth):
            raise ValueError("`start_from` sets the layers, so leave out `eye` and `mouth`")
        if not self.start_from:
            PartsLayout(self.eye, self.mouth)

    def facts(self, layout: PartsLayout, scheme: Scheme | None = None) -> dict[str, Any]:
        facts = {"kind": self.kind, "recipe": self, "layout": layout, "scheme": scheme}
        return msgspec.json.decode(msgspec.json.encode(facts))
