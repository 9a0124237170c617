"""Run the Pi camera's tests against the real picamera2, on libcamera's virtual camera.

    python scripts/check_libcamera.py [PYTEST ARGUMENTS]

They are the tests that otherwise run against the fake in tests/fake_camera, so a pass here confirms the fake.
Needs x86-64 Linux with apt and a C compiler. It installs nothing outside its folder, and needs no root.
"""

import argparse
import itertools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
from debian_root import REPOSITORY, WORK_FOLDER, unpack
from foreign_python import build_wheel, install, pip_install

from edgealign.sources import frames

PICAMERA2 = "picamera2==0.3.38"
PICAMERA2_NEEDS = [
    "piexif",
    "pillow",
    "simplejpeg",
    "videodev2",
    "av",
    "libarchive-c",
    "jsonschema",
    "OpenEXR",
]
DEBIAN_PACKAGES = ["python3.13", "python3-libcamera", "libcamera-ipa", "libgomp1"]
SUPPORT = Path(__file__).resolve().with_name("virtual_camera")
TESTS = REPOSITORY / "tests" / "sources" / "test_picamera.py"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--folder", type=Path, default=WORK_FOLDER, help="where downloads are kept")
    arguments, for_pytest = parser.parse_known_args()
    folder = arguments.folder.resolve() / "libcamera"
    root = unpack(folder / "root", ["trixie", "trixie-backports"], "amd64", DEBIAN_PACKAGES)
    extra = ["pytest", "hypothesis", *PICAMERA2_NEEDS]
    sites = install(build_wheel(folder / "wheel"), folder / "site", "3.13", "x86_64", extra)
    if not (folder / PICAMERA2).is_dir():
        pip_install(["--no-deps", PICAMERA2], folder / PICAMERA2, "3.13", "x86_64")
    paths = [SUPPORT, *sites, folder / PICAMERA2, root / "usr/lib/python3/dist-packages"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "VIRTUAL_CAMERA_CONFIG": str(_describe_camera(folder / "frames")),
        "LIBCAMERA_IPA_MODULE_PATH": str(root / "usr/lib/x86_64-linux-gnu/libcamera/ipa"),
        "LIBCAMERA_PIPELINES_MATCH_LIST": "virtual",
        "EDGEALIGN_CACHE_DIR": str(folder / "cache"),
        "EDGEALIGN_TEST_REAL_PICAMERA2": "1",
    }
    pytest = [str(_launcher(root, folder)), "-m", "pytest", "-p", "no:cacheprovider", str(TESTS)]
    return subprocess.run([*pytest, *for_pytest], cwd=folder, env=environment).returncode


def _describe_camera(folder: Path) -> Path:
    """A camera that shows the first frames of the demo."""
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    for index, (image, _) in enumerate(itertools.islice(frames("demo"), 10)):
        cv2.imwrite(str(folder / "pictures" / f"{index}.jpg"), image)
    camera = {
        "supported_formats": [{"width": 640, "height": 480, "frame_rates": [30]}],
        "frames": {"path": str(folder / "pictures")},
        "location": "Front",
        "model": "Virtual demo",
    }
    (folder / "virtual.yaml").write_text(json.dumps({"Virtual0": camera}))  # JSON is YAML
    return folder / "virtual.yaml"


def _launcher(root: Path, folder: Path) -> Path:
    """A script that starts Trixie's Python on Trixie's C library, and is that Python's `sys.executable`."""
    shim, launcher = folder / "shim.so", root / "usr/bin/python-with-camera"
    subprocess.run(["cc", "-shared", "-fPIC", "-O", "-o", shim, SUPPORT / "shim.c"], check=True)
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, "--preload", shim]
    command = shlex.join(map(str, [*loader, "--argv0", launcher, root / "usr/bin/python3.13"]))
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    return launcher


if __name__ == "__main__":
    sys.exit(main())
