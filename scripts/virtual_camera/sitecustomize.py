"""What the real picamera2 needs to drive libcamera's virtual camera. Python runs this as it starts."""

import sys
from typing import Any
from unittest import mock

# A display, process names and raw files: picamera2 imports these, and capture never uses them.
for _name in ("pykms", "prctl", "pidng", "pidng.camdefs", "pidng.core"):
    sys.modules[_name] = mock.MagicMock()

from picamera2 import Picamera2  # noqa: E402
from picamera2.allocators import LibcameraAllocator  # noqa: E402

_open = Picamera2.__init__


def _open_with_libcamera_buffers(self: Any, *arguments: Any, **options: Any) -> None:
    """The virtual camera fills each plane separately, which picamera2's one-plane buffers do not allow."""
    _open(self, *arguments, **options)
    self.allocator = LibcameraAllocator(self.camera)


Picamera2.__init__ = _open_with_libcamera_buffers
Picamera2._get_raw_modes = lambda self: [{"format": "YUV420", "size": (640, 480)}]  # it has no raw stream
