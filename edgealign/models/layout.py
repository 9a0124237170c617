"""The architecture of each kind of stage, as a recipe chooses it and a model file records it."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from edgealign.kernels.sizes import HEATMAP_STRIDE
from edgealign.settings import Settings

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
    # The points that a local layer reads, if not all. It still moves them all.
    points: tuple[Annotated[int, Meta(ge=0)], ...] = ()

    def __post_init__(self) -> None:
        if self.points and (self.hog_bins or len(set(self.points)) < len(self.points)):
            raise ValueError("`points` is for a local layer, and names each point once")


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


def layer_sizes(view: View, layer: Layer, point_count: int, is_last: bool) -> Sizes:
    """The last layer also gives a confidence logit for each point, and one for the face."""
    groups = (view.size // layer.cell_px - 1) ** 2 if layer.hog_bins else len(layer.points) or point_count
    values = 4 * layer.hog_bins or 8 * layer.cells**2
    shape = 2 * groups if layer.sees_shape and not layer.hog_bins else 0
    outputs = 3 * point_count + 1 if is_last else 2 * point_count
    return Sizes(groups, values, groups * (layer.kept or values) + shape, outputs)


class CascadeLayout(Settings, frozen=True, tag="cascade"):
    views: Annotated[tuple[View, ...], Meta(min_length=1, max_length=4)]
    second_look: bool = True  # run again from other boxes, if the given one fits badly
    mirror_average: bool = False  # run on the mirror image too, and take the mean
    # An expert that stands in for the last view's layers when the head is turned by more than `turned_deg`.
    turned: tuple[Layer, ...] = ()
    turned_deg: Annotated[float, Meta(ge=10, le=90)] = 35.0
    activation_bits: Literal[7, 16] = 16  # on the numba backend; 7 is quicker, and adds a little noise

    def __post_init__(self) -> None:
        last = self.views[-1]
        if any(layer.hog_bins for _, layer in self.layers()[1:] + self.turned_layers()):
            raise ValueError("only the first layer may be global (`hog_bins`)")
        if last.layers[-1].hog_bins:
            raise ValueError("the last layer must be local")
        if self.turned and not (len(self.views) > 1 and last.follows_shape):
            raise ValueError("`turned` needs a last view that follows the shape of an earlier one")
        frontal, turned = (
            [(n.cell_px, n.cells, n.points) for n in own] for own in (last.layers, self.turned)
        )
        if turned and turned != frontal:
            raise ValueError("`turned` must have as many layers as the last view, with its cells and points")

    def highest_point(self) -> int:
        """Of those that any layer names."""
        return max((point for _, layer in self.layers() for point in layer.points), default=0)

    def layers(self) -> list[tuple[View, Layer]]:
        return [(view, layer) for view in self.views for layer in view.layers]

    def turned_layers(self) -> list[tuple[View, Layer]]:
        return [(self.views[-1], layer) for layer in self.turned]

    def sizes(self, point_count: int) -> list[Sizes]:
        return _sizes(self.layers(), point_count)

    def turned_sizes(self, point_count: int) -> list[Sizes]:
        return _sizes(self.turned_layers(), point_count)

    def first_tracking_layer(self) -> int:
        """Where a start from a shape enters: the last view's first local layer."""
        last = self.views[-1].layers
        return len(self.layers()) - len(last) + bool(last[0].hog_bins)


def _sizes(layers: list[tuple[View, Layer]], point_count: int) -> list[Sizes]:
    return [layer_sizes(*pair, point_count, t == len(layers) - 1) for t, pair in enumerate(layers)]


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
