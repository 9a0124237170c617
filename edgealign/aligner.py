"""From a picture, and boxes if the caller has them, to faces."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from edgealign.backends import load_backend
from edgealign.errors import InputError
from edgealign.face import Face
from edgealign.fit import Fit, Trace
from edgealign.geometry import MAX_COORDINATE, Square
from edgealign.models.container import Container
from edgealign.models.weights import open_model
from edgealign.picture import Color, check_color, check_image, eight_bit_region
from edgealign.pose import Camera
from edgealign.stages.context import Context
from edgealign.stages.pipeline import Pipeline

if TYPE_CHECKING:
    from edgealign.detector import Detector

MAX_BOXES = 100_000
# Times the detector's score. Below this, a find is no face, or one that cannot be aligned.
MIN_CONFIDENCE = 0.25
_UINT8 = np.dtype(np.uint8)


class Aligner:
    """Finds landmarks. It remembers nothing between calls, so threads may share it, and it pickles."""

    def __init__(
        self,
        model: str | os.PathLike[str] | Container = "fast",
        backend: str = "numba",
        color: Color = "bgr",
        detector: "Detector | None" = None,
        camera: Camera | None = None,
    ) -> None:
        self.color, self.backend = check_color(color), backend
        if detector is not None and not callable(getattr(detector, "detect", None)):
            raise InputError(f"detector must be a Detector, got {type(detector).__name__}")
        if not isinstance(camera, Camera | None):
            raise InputError(f"camera must be an edgealign.Camera, got {type(camera).__name__}")
        runner, opened = load_backend(backend), open_model(model)
        self.camera, self.scheme = camera, opened.scheme
        self.mean_shape = opened.cascade.shape_in_box  # the mean face, in a box of side 1 about the origin
        self.step_names = opened.step_names()  # of the rows of `layer_shapes`
        self.head_names = opened.head_names()  # the keys of `Fit.heads`
        self._container, self._detector, self._own_detector = opened.container, detector, opened.detector
        self.pipeline = Pipeline(opened, Context(opened.scheme, runner, color == "rgb"))
        self._moves_points = [bool(weights.step_names()) for weights in opened.later]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._container, self.backend, self.color, self._detector, self.camera)

    @property
    def detector(self) -> "Detector":
        """The one given, or the shipped one that the model names, which loads when it is first needed."""
        if self._detector is None:
            from edgealign.detector import Detector

            self._detector = Detector(self._own_detector, color=self.color, backend=self.backend)
        return self._detector

    def align(self, image: np.ndarray, boxes: Sequence[Any] | np.ndarray | None = None) -> list[Face]:
        """A face for each `(x0, y0, x1, y1)` box, in order. With no boxes, those found, largest first."""
        picture = check_image(image)
        camera = self.camera and self.camera.for_frame(picture.shape[1], picture.shape[0])
        if boxes is None:
            return self._find(image, picture, camera)
        squares = [Square.of_box(box) for box in _box_list(boxes)]
        return [Face(self.pipeline.fit(picture, square), self.scheme, None, camera) for square in squares]

    def fit_box(self, image: np.ndarray, box: Sequence[float] | np.ndarray, roll_deg: float = 0.0) -> Fit:
        """The whole model, on a box that is turned clockwise by `roll_deg` about its centre."""
        if not math.isfinite(roll_deg):
            raise InputError(f"roll_deg must be finite, got {roll_deg}")
        return self.pipeline.fit(check_image(image), Square.of_box(box, math.radians(roll_deg)))

    def fit_square(self, image: np.ndarray, square: Square) -> Fit:
        """The whole model, on a square."""
        return self.pipeline.fit(check_image(image), _checked(square))

    def fit_shape(self, image: np.ndarray, points: np.ndarray, last: Fit | None = None) -> Fit:
        """The model's later layers, from a shape that is nearly right, such as the last frame's.

        With `last`, the same face's fit in the frame before, a head near the border between two experts
        stays with its own.
        """
        return self.pipeline.fit(check_image(image), self._checked_shape(points), last)

    def layer_shapes(
        self, image: np.ndarray, box: Sequence[float] | np.ndarray, starts: np.ndarray | None = None
    ) -> np.ndarray:
        """`(steps, P, 2)`: the shape after each layer of the cascade, and after each later stage.

        With `starts`, another such array, each new crop is placed by the step before it there.
        """
        return self.trace(image, box, starts).shapes

    def trace(
        self, image: np.ndarray, box: Sequence[float] | np.ndarray, starts: np.ndarray | None = None
    ) -> Trace:
        """`layer_shapes`, and the heads that the same run gives."""
        picture, square = check_image(image), Square.of_box(box)
        corner = np.zeros(2, np.float32)
        if picture.dtype != _UINT8:
            picture, corner = eight_bit_region(picture, square, self.color)
            square = square.moved(*(-corner).tolist())
        if starts is not None:
            starts = np.ascontiguousarray(starts - corner, np.float32)
            if starts.shape != (wanted := (len(self.step_names), *self.mean_shape.shape)):
                raise InputError(f"starts must have shape {wanted}, got {starts.shape}")
        shapes, heads = (
            list(self.pipeline.locator.layer_shapes(picture, square, starts)),
            dict[str, np.ndarray](),
        )
        for stage, moves_points in zip(self.pipeline.later, self._moves_points, strict=True):
            points = np.array(shapes[-1] if starts is None else starts[len(shapes) - 1], np.float32)
            fit = stage.refine(picture, Fit(points, np.ones(len(points), np.float32), 1.0))
            shapes += [fit.points] * moves_points
            heads.update(fit.heads)
        return Trace(np.stack(shapes) + corner, heads)

    def _checked_shape(self, points: np.ndarray) -> np.ndarray:
        shape = np.array(points, np.float32, order="C")
        if shape.shape != self.mean_shape.shape or not np.vdot(shape, shape) < shape.size * MAX_COORDINATE**2:
            raise InputError(f"expected {self.scheme.count} finite x, y points, got shape {shape.shape}")
        return shape

    def _find(self, image: np.ndarray, picture: np.ndarray, camera: Camera | None) -> list[Face]:
        from edgealign.detector import is_own

        if is_own(detector := self.detector):
            finds = [(_checked(square), score) for square, score in detector.search(image)]
        else:  # the caller's own, which gives boxes alone
            finds = [(Square.of_box(box), 1.0) for box in _box_list(detector.detect(image)[0])]
        fits = ((self.pipeline.fit(picture, square), score) for square, score in finds)
        # A detector that was told to pass doubtful finds halves the confidence at most.
        kept = (fit for fit, score in fits if fit.confidence * max(score, 0.5) >= MIN_CONFIDENCE)
        faces = sorted((Face(fit, self.scheme, None, camera) for fit in kept), key=lambda f: -f.confidence)
        return _distinct(faces) if len(faces) > 1 else faces


def _distinct(faces: list[Face]) -> list[Face]:
    """Largest first. Two of the detector's boxes can lead to one face, and then the earlier stays."""
    boxes = np.array([face.box for face in faces])
    sides, kept = boxes[:, 2:] - boxes[:, :2], np.zeros(len(faces), bool)
    for number, reach in enumerate(0.2 * sides.max(1)):
        kept[number] = not (np.abs(boxes[kept] - boxes[number]).max(1) < reach).any()
    return [faces[number] for number in np.argsort(-sides.prod(1), kind="stable") if kept[number]]


def _box_list(boxes: Any) -> list[Any] | tuple[Any, ...]:
    if not isinstance(boxes, list | tuple):
        if isinstance(boxes, str | bytes) or (np.ndim(boxes) == 0 and not hasattr(boxes, "__next__")):
            raise InputError(f"boxes must be a list of (x0, y0, x1, y1), got {boxes!r}")
        boxes = boxes.tolist() if isinstance(boxes, np.ndarray) and len(boxes) <= MAX_BOXES else list(boxes)
    if len(boxes) > MAX_BOXES:
        raise InputError(f"{len(boxes)} boxes are more than the limit for one call, {MAX_BOXES}")
    return boxes


def _checked(square: Square) -> Square:
    x, y, side, roll = map(float, square)
    if not (abs(x) < MAX_COORDINATE > abs(y) and 0 <= side < 2 * MAX_COORDINATE and math.isfinite(roll)):
        raise InputError(f"a square must be finite and within {MAX_COORDINATE:.0f} pixels, got {square}")
    return Square(x, y, max(side, 1e-3), roll)
