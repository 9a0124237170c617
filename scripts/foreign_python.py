"""edgealign's wheel, with the dependencies that another Python and processor would get, in a folder."""

import email
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from debian_root import REPOSITORY
from packaging.requirements import Requirement

_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def build_wheel(folder: Path) -> Path:
    """Built from a copy of the tracked files, so that leftovers of earlier builds cannot get in."""
    shutil.rmtree(folder, ignore_errors=True)
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=REPOSITORY, check=True, capture_output=True, text=True).stdout
    with tempfile.TemporaryDirectory() as copy:
        for name in names.split("\0"):
            if (REPOSITORY / name).is_file():
                Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(REPOSITORY / name, Path(copy, name))
        subprocess.run([*_PIP, "wheel", "--no-deps", "--wheel-dir", folder, copy], check=True)
    return next(folder.glob("*.whl"))


def install(wheel: Path, site: Path, python: str, machine: str, extra: Sequence[str] = ()) -> list[Path]:
    """Returns the folders for PYTHONPATH. Dependencies are kept between runs; the wheel is not."""
    shutil.rmtree(site / "edgealign", ignore_errors=True)
    wanted = [*_requirements(wheel, python, machine), *extra]
    stamp = site / "dependencies" / ".installed"
    if not stamp.is_file() or stamp.read_text() != repr(wanted):
        print(f"installing for Python {python} on {machine}: {' '.join(wanted)}", flush=True)
        shutil.rmtree(stamp.parent, ignore_errors=True)
        pip_install(wanted, stamp.parent, python, machine)
        stamp.write_text(repr(wanted))
    pip_install(["--no-deps", str(wheel)], site / "edgealign", python, machine)
    return [site / "edgealign", stamp.parent]


def pip_install(arguments: Sequence[str], target: Path, python: str, machine: str) -> None:
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in range(17, 37))]
    options = ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={tag}" for tag in tags)]
    quiet = ["--no-compile", "--no-warn-conflicts", "--root-user-action=ignore"]
    subprocess.run([*_PIP, "install", "--target", target, *options, *quiet, *arguments], check=True)


def _requirements(wheel: Path, python: str, machine: str) -> list[str]:
    """pip judges markers by the Python that runs it, so they are judged here for the other one."""
    with zipfile.ZipFile(wheel) as archive:
        metadata = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        lines = email.message_from_bytes(archive.read(metadata)).get_all("Requires-Dist", [])
    environment = {"python_version": python, "platform_machine": machine, "extra": ""}
    return [
        f"{requirement.name}{requirement.specifier}"
        for requirement in map(Requirement, lines)
        if requirement.marker is None or requirement.marker.evaluate(environment)
    ]
