"""The architecture of each kind of stage, as a recipe chooses it and a model file records it."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from edgealign.settings import Settings

STEM_TAPS = 4  # the side of the refiner's first kernel
HEATMAP_STRIDE = 4
HEATMAP_SIDE = 5  # cells about each point

Width = Annotated[int, Meta(ge=0, le=4096)]
CropSize = Annotated[int, Meta(ge=32, le=256, multiple_of=16)]
Span = Annotated[float, Meta(ge=0.2, le=1)]


class Layer(Settings, frozen=True):
    """A local SIFT layer or, with `hog_bins`, the global HOG layer, whose blocks are 2 x 2 cells."""

    cell_px: Annotated[int, Meta(ge=1, le=16)]
    cells: Annotated[int, Meta(ge=1, le=5)] = 3
    hog_bins: Annotated[int, Meta(ge=0, le=36)] = 0  # 8 reads the SIFT maps; other counts are unsigned
    kept: Annotated[int, Meta(ge=0, le=128, multiple_of=16)] = 16  # of each descriptor; 0 keeps it whole
    hidden: Width = 128  # 0 makes the regressor linear
    sees_shape: bool = True


class View(Settings, frozen=True):
    """A crop, and the layers that read it."""

    size: CropSize
    span: Span  # the share of the crop that the box, or the shape, covers
    layers: Annotated[tuple[Layer, ...], Meta(min_length=1, max_length=16)]
    follows_shape: bool = True  # after the first view: placed by the shape so far, not by the box
    blur: Annotated[int, Meta(ge=0, le=16)] = 0


class Sizes(NamedTuple):
    groups: int  # descriptors
    values: int  # in each
    inputs: int  # of the hidden layer, or of a linear regressor
    outputs: int


class CascadeLayout(Settings, frozen=True, tag="cascade"):
    views: Annotated[tuple[View, ...], Meta(min_length=1, max_length=4)]
    second_look: bool = True  # run again from other boxes, if the given one fits badly
    mirror_average: bool = False  # run on the mirror image too, and take the mean

    def __post_init__(self) -> None:
        if any(layer.hog_bins for _, layer in self.layers()[1:]):
            raise ValueError("only the first layer may be global (`hog_bins`)")
        if self.views[-1].layers[-1].hog_bins:
            raise ValueError("the last layer must be local")

    def layers(self) -> list[tuple[View, Layer]]:
        return [(view, layer) for view in self.views for layer in view.layers]

    def sizes(self, point_count: int) -> list[Sizes]:
        """The last layer also gives a confidence logit for each point, and one for the face."""
        result = []
        for view, layer in self.layers():
            groups = (view.size // layer.cell_px - 1) ** 2 if layer.hog_bins else point_count
            values = 4 * layer.hog_bins or 8 * layer.cells**2
            shape = 2 * point_count if layer.sees_shape and not layer.hog_bins else 0
            result.append(Sizes(groups, values, groups * (layer.kept or values) + shape, 2 * point_count))
        return [*result[:-1], result[-1]._replace(outputs=3 * point_count + 1)]

    def first_tracking_layer(self) -> int:
        """Where a start from a shape enters: the last view's first local layer."""
        last = self.views[-1].layers
        return len(self.layers()) - len(last) + bool(last[0].hog_bins)


Channels = Annotated[int, Meta(ge=1, le=1024)]


class Convolution(NamedTuple):
    inputs: int
    outputs: int
    stride: int
    side: int  # of its output


class RefinerLayout(Settings, frozen=True, tag="refiner"):
    """The binarized CNN: a real convolution, seven binary ones, heatmaps and two dense layers."""

    size: CropSize = 96
    span: Span = 0.8
    # After the first convolution, then at a quarter, an eighth and a sixteenth of the crop's size.
    widths: tuple[Channels, Channels, Channels, Channels] = (64, 128, 256, 256)
    hidden: Annotated[int, Meta(ge=1, le=4096)] = 512

    def __post_init__(self) -> None:
        if any(wider % width for width, wider in zip(self.widths, self.widths[1:], strict=False)):
            raise ValueError("each of `widths` must be a multiple of the one before")

    def convolutions(self) -> list[Convolution]:
        """Each scale halves the one before and then keeps its size. The last runs on their sum."""
        result = []
        for scale, (before, width) in enumerate(zip(self.widths, self.widths[1:], strict=False)):
            side = self.size // HEATMAP_STRIDE >> scale
            result += [Convolution(before, width, 2, side), Convolution(width, width, 1, side)]
        return [*result, result[1]]
