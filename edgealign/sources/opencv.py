"""Video files, USB cameras and streams, through OpenCV."""

import logging
import os
import sys
import time
from pathlib import Path

import cv2

from edgealign.errors import SourceError
from edgealign.sources.base import Capture, Frame, Source
from edgealign.urls import public_name

log = logging.getLogger(__name__)

USB_ADVICE = (
    "Check the cable and the power, and that no other program has the camera (`fuser -v /dev/video*`)"
)
STREAM_ADVICE = "Check the address, user and password, and that the camera is on and within reach"

_DEVICES = Path("/dev")
_DEVICE_CLASS = Path("/sys/class/video4linux")
_FALLBACK_FPS = 30.0
_UNCOMPRESSED_PIXELS = 640 * 480  # the most that USB 2 cameras send at 30 fps without JPEG
_MAX_DAMAGED_RUN = 1000


class Clip:
    """The frames of a finite video, timed by the video's own clock."""

    finite = True

    def __init__(self, video: cv2.VideoCapture, capture: Capture, name: str) -> None:
        self._video, self._name, self._orientation = video, name, capture.orientation
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # off by default in OpenCV 4.11, which Bookworm gets
        self.fps = _frame_rate(video, _FALLBACK_FPS)
        self._length = video.get(cv2.CAP_PROP_FRAME_COUNT)
        self._count, self._last_s = 0, -1 / self.fps

    def read(self) -> Frame | None:
        # A failed read is either the end or one damaged frame, and only reading on tells which.
        for skipped in range(_MAX_DAMAGED_RUN):
            decoded, image = self._video.read()
            if decoded:
                if skipped:
                    log.warning("%s: skipped a damaged part after frame %d", self._name, self._count)
                timestamp_s = self._video.get(cv2.CAP_PROP_POS_MSEC) / 1000
                self._last_s = timestamp_s if timestamp_s > self._last_s else self._last_s + 1 / self.fps
                self._count += 1
                return Frame(self._orientation.apply(image), self._last_s)
            if self._count + skipped >= self._length:
                break
        if self._count == 0:
            raise SourceError(f"{self._name} has no frame that can be decoded")
        if self._last_s + 1 < 0.9 * self._length / self.fps:
            whole_s = self._length / self.fps
            log.warning("%s ends after %.1f s of %.1f s; is it cut off?", self._name, self._last_s, whole_s)
        return None

    def close(self) -> None:
        self._video.release()


class VideoFile(Source):
    """Every frame of a file, in order."""

    def __init__(self, path: str, capture: Capture) -> None:
        self.name = public_name(path)
        if not os.path.exists(path):
            others = "camera, picamera, usb, demo, a device's number or path, and a stream's URL"
            raise SourceError(f"there is no file {self.name}; the other sources are {others}")
        if os.path.isdir(path):
            raise SourceError(f"{self.name} is a folder; `edgealign align` takes folders of pictures")
        if not os.access(path, os.R_OK):
            raise SourceError(f"cannot read {self.name}: permission denied")
        video = cv2.VideoCapture(ffmpeg_path(path), cv2.CAP_FFMPEG)
        if not video.isOpened():
            raise SourceError(f"cannot decode {self.name}: it is damaged or is not a video")
        self._clip = Clip(video, capture, self.name)
        self.fps = self._clip.fps

    def __next__(self) -> Frame:
        if self.stopped or (frame := self._clip.read()) is None:
            self.close()
            raise StopIteration
        return frame

    def close(self) -> None:
        self.stop()
        self._clip.close()


class Feed:
    """The frames of a USB camera or an endless stream, timed by the monotonic clock as they arrive."""

    finite = False

    def __init__(self, video: cv2.VideoCapture, capture: Capture) -> None:
        self._video, self._orientation = video, capture.orientation
        self.fps = _frame_rate(video, capture.fps)

    def read(self) -> Frame:
        decoded, image = self._video.read()
        if not decoded:
            raise SourceError("it stopped sending frames")
        return Frame(self._orientation.apply(image), time.monotonic())

    def close(self) -> None:
        self._video.release()


def ffmpeg_path(path: str | os.PathLike[str]) -> str:
    """An absolute path, so that FFmpeg cannot take a name such as `12:30.mp4` for a protocol."""
    absolute = os.path.abspath(path)
    try:
        absolute.encode()
    except UnicodeEncodeError:
        raise SourceError(f"OpenCV cannot open {absolute!a}: the name is not UTF-8; rename it") from None
    return absolute


def open_stream(url: str, capture: Capture) -> Feed | Clip:
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, round(capture.open_timeout_s * 1000)]
    timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, round(capture.timeout_s * 1000)]
    video = cv2.VideoCapture(url, cv2.CAP_FFMPEG, timeouts)
    if not video.isOpened():
        raise SourceError("it cannot be opened")
    has_an_end = video.get(cv2.CAP_PROP_FRAME_COUNT) > 1
    return Clip(video, capture, public_name(url)) if has_an_end else Feed(video, capture)


def open_device(device: str | int, capture: Capture) -> Feed:
    """`device` is a path on Linux, and a number elsewhere."""
    if isinstance(device, int):
        video = cv2.VideoCapture(device)
    elif not os.path.exists(device):
        raise SourceError("it is not plugged in")
    elif not os.access(device, os.R_OK | os.W_OK):
        raise SourceError("permission denied; run `sudo usermod -aG video $USER` and log in again")
    else:
        video = cv2.VideoCapture(device, cv2.CAP_V4L2)
    if not video.isOpened():
        raise SourceError("it is busy or is not a camera")
    if capture.width * capture.height > _UNCOMPRESSED_PIXELS:
        video.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    video.set(cv2.CAP_PROP_FRAME_WIDTH, capture.width)
    video.set(cv2.CAP_PROP_FRAME_HEIGHT, capture.height)
    video.set(cv2.CAP_PROP_FPS, capture.fps)
    return Feed(video, capture)


def numbered_device(number: int) -> str | int:
    return lasting_path(_DEVICES / f"video{number}") if sys.platform == "linux" else number


def first_usb_camera() -> str | int | None:
    """A Pi's codecs and ISP are /dev/video nodes too, and so is each USB camera's metadata."""
    if sys.platform != "linux":
        return 0
    for node in sorted(_DEVICE_CLASS.glob("video*"), key=lambda node: (len(node.name), node.name)):
        if "/usb" in str(node.resolve()) and (node / "index").read_text().strip() == "0":
            return lasting_path(_DEVICES / node.name)
    return None


def lasting_path(device: Path) -> str:
    """The device's name by serial number, since a camera plugged in again may get another /dev/video node."""
    links = sorted((_DEVICES / "v4l" / "by-id").glob("*"))
    return str(next((link for link in links if link.resolve() == device), device))


def _frame_rate(video: cv2.VideoCapture, fallback: float) -> float:
    fps = video.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= 1000 else fallback
