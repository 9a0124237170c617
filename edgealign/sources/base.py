"""What every source of frames is, and the settings that they share."""

from abc import ABC, abstractmethod
from typing import Annotated, Literal, NamedTuple, Self

import cv2
import numpy as np
from msgspec import Meta

from edgealign.settings import Settings

Side = Annotated[int, Meta(ge=64, le=8192)]


class Frame(NamedTuple):
    """`image` is uint8, grey or BGR, and stays valid for as long as you keep it."""

    image: np.ndarray
    timestamp_s: float


class Orientation(NamedTuple):
    """Flips, which a sensor can do for nothing, and then a transposition, which it cannot."""

    hflip: bool
    vflip: bool
    transpose: bool

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.hflip or self.vflip:
            image = cv2.flip(image, -1 if self.hflip and self.vflip else int(self.hflip))
        return cv2.transpose(image) if self.transpose else image


class Capture(Settings, frozen=True):
    """Size and rate are asked of cameras only. `rotation` is clockwise, and comes before `mirror`."""

    width: Side = 640
    height: Side = 480
    fps: Annotated[float, Meta(ge=1, le=240)] = 30.0
    rotation: Literal[0, 90, 180, 270] = 0
    mirror: bool = False
    timeout_s: Annotated[float, Meta(ge=0.05, le=600)] = 3.0
    reopens: Annotated[int, Meta(ge=0, le=1_000_000)] = 3

    @property
    def orientation(self) -> Orientation:
        transpose = self.rotation in (90, 270)
        hflip = (self.rotation in (180, 270)) != (self.mirror and not transpose)
        vflip = (self.rotation in (90, 180)) != (self.mirror and transpose)
        return Orientation(hflip, vflip, transpose)

    @property
    def open_timeout_s(self) -> float:
        """Opening takes longer than a frame: a sensor lists its modes, a stream waits for a key frame."""
        return 4 * self.timeout_s


class Source(ABC):
    """An iterator of frames, for one thread. Close it, or use it in a `with` block, to free the camera."""

    name: str  # safe to log: it holds no password
    fps: float
    live = False  # whether frames come at their own pace, so that a slow reader misses some
    dropped = 0  # how many frames a newer one replaced before they were read
    stopped = False

    def stop(self) -> None:
        """End the iteration soon. Safe from any thread and from a signal handler."""
        self.stopped = True

    def close(self) -> None:
        self.stop()

    @abstractmethod
    def __next__(self) -> Frame: ...

    def __iter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
