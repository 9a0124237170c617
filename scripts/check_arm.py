"""Install the wheel on emulated 64-bit ARM, as on a Raspberry Pi, and check it there.

    python scripts/check_arm.py [TARGET ...]

For each target it holds binary layers against PyTorch, compiles every kernel, runs `edgealign doctor`, every
model's self-test and the demo, and asserts that the loops which do the work run as NEON. It prints
the instructions executed for one face.
Needs x86-64 Linux with apt. It installs nothing outside its folder, and needs no root.
"""

import argparse
import collections
import contextlib
import io
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from arm_replay import Block, Replay, replay
from debian_root import WORK_FOLDER, unpack
from foreign_python import build_wheel, install

import edgealign

PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
TARGETS = [f"{release}-{core}" for release in PYTHONS for core in ("a53", "a72", "a76")]
DEFAULT_TARGETS = ["bookworm-a53", "bookworm-a76", "trixie-a72"]
GUEST = Path(__file__).resolve().with_name("arm_guest.py")

BINARY_CASES = GUEST.parents[1] / "tests" / "binary_cases.py"

HOT_SHARE = 0.03  # of the kernels' instructions
# Addresses and loop counters are scalar in any loop. One that has fallen back to scalar code is near 0.
LEAST_NEON_IN_ALL, LEAST_NEON_IN_EACH = 0.5, 0.25
DEMO_TOLERANCE_PX = 0.5


@dataclass
class Guest:
    name: str
    command: list[str]
    environment: dict[str, str]
    folder: Path

    def start(self, *arguments: str | Path, stderr: int | None = None) -> "subprocess.Popen[str]":
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        command = [*self.command, *arguments]
        return subprocess.Popen(command, env=self.environment, cwd=self.folder, text=True, bufsize=1, **pipes)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}")
    parser.add_argument("--folder", type=Path, default=WORK_FOLDER, help="where downloads are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"unknown target {', '.join(unknown)}")
    guests = prepare(arguments.targets or DEFAULT_TARGETS, arguments.folder.resolve() / "arm")
    subprocess.run(
        [sys.executable, BINARY_CASES, "write", guests[0].folder.with_name("binary_cases.npz")], check=True
    )
    failures = []
    with ProcessPoolExecutor(len(guests), multiprocessing.get_context("spawn")) as pool:
        for guest, (report, problems) in zip(guests, pool.map(check, guests), strict=True):
            print(f"\n== {guest.name}\n{report}", flush=True)
            failures += [f"{guest.name}: {problem}" for problem in problems]
    print("\n" + "\n".join(failures or ["Every ARM check passed."]))
    return bool(failures)


def prepare(targets: list[str], folder: Path) -> list[Guest]:
    releases = sorted({target.split("-")[0] for target in targets})

    def root(release: str) -> Path:
        return unpack(
            folder / release, [release], "arm64", [f"python{PYTHONS[release]}", "libstdc++6", "libgomp1"]
        )

    def site(release: str) -> list[Path]:
        extra = ["dlib-bin"] if release == "bookworm" and dlib_model() else []
        return install(wheel, folder / f"{release}-site", PYTHONS[release], "aarch64", extra)

    with ThreadPoolExecutor() as pool:
        # Bookworm's own QEMU is too old to tell Numba which processor it emulates.
        qemu = pool.submit(
            unpack, folder / "qemu", ["trixie"], "amd64", ["qemu-user"], "./usr/bin/qemu-aarch64"
        )
        roots = {release: pool.submit(root, release) for release in releases}
        wheel = build_wheel(folder / "wheel")
        sites = dict(zip(releases, pool.map(site, releases), strict=True))
    guests = []
    for target in targets:
        release, core = target.split("-")
        emulator = [
            qemu.result() / "usr/bin/qemu-aarch64",
            "-L",
            roots[release].result(),
            "-cpu",
            f"cortex-{core}",
        ]
        python = roots[release].result() / f"usr/bin/python{PYTHONS[release]}"
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, sites[release])),
            "PYTHONNOUSERSITE": "1",
            "PYTHONUNBUFFERED": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "OPENCV_FOR_THREADS_NUM": "1",
            "EDGEALIGN_CACHE_DIR": str(folder / target / "cache"),
        }
        (folder / target).mkdir(exist_ok=True)
        guests.append(Guest(target, [*map(str, [*emulator, python])], environment, folder / target))
    return guests


def dlib_model() -> str:
    """dlib's 68-point model, if the package face-recognition-models is installed here."""
    package = find_spec("face_recognition_models")
    if package is None or package.origin is None:
        return ""
    return str(Path(package.origin).parent / "models" / "shape_predictor_68_face_landmarks.dat")


def check(guest: Guest) -> tuple[str, list[str]]:
    """What to print, and what went wrong."""
    messages = ""
    for job in ((BINARY_CASES, "check", "../binary_cases.npz"), (GUEST, "check", "demo.jsonl")):
        with guest.start(*job, stderr=subprocess.STDOUT) as process:
            messages += process.communicate()[0]
        if process.returncode:
            return messages, [f"{job[0].name} ended with code {process.returncode}"]
    with contextlib.redirect_stdout(io.StringIO()) as report:
        problems = check_demo(guest) + check_neon(guest)
    return messages + report.getvalue(), problems


def check_demo(guest: Guest) -> list[str]:
    """The guest's demo must give the points that this machine's does."""
    records = [json.loads(line) for line in (guest.folder / "demo.jsonl").read_text().splitlines()]
    if any(len(record["faces"]) != 1 for record in records):
        return ["the demo's face was not found in every frame"]
    tracker, frames = edgealign.Tracker(), itertools.islice(edgealign.frames("demo"), len(records))
    here = [tracker.update(image, timestamp_s=timestamp_s)[0].points for image, timestamp_s in frames]
    gap_px = np.linalg.norm(
        np.array([record["faces"][0]["points"] for record in records]) - here, axis=2
    ).mean()
    print(f"The demo's points are {gap_px:.3f} px from this machine's.")
    return (
        [] if gap_px <= DEMO_TOLERANCE_PX else [f"the demo's points are {gap_px:.2f} px from this machine's"]
    )


def check_neon(guest: Guest) -> list[str]:
    problems = []
    print("\n| One call | Instructions | In kernels | NEON | KB touched |\n|---|---|---|---|---|")
    replays = count_instructions(guest)
    for name, result in replays.items():
        executed = sum(block.executed for block in result.blocks)
        in_kernels = sum(block.executed for block in result.blocks if block.is_kernel) / executed
        neon = sum(block.neon for block in result.blocks) / executed
        print(f"| {name} | {executed:,} | {in_kernels:.0%} | {neon:.0%} | {result.bytes_touched >> 10:,} |")
    for name, result in replays.items():
        if name.endswith("box to points") and not name.startswith("dlib"):
            print(f"\n| {name} | Instructions | NEON |\n|---|---|---|")
            problems += [f"{name}: {problem}" for problem in report_kernels(result.blocks)]
    return problems


def report_kernels(blocks: list[Block]) -> list[str]:
    executed: collections.Counter[str] = collections.Counter()
    neon: collections.Counter[str] = collections.Counter()
    for block in blocks:
        if block.is_kernel:
            executed[block.owner] += block.executed
            neon[block.owner] += block.neon
    mostly_neon = neon.total() > LEAST_NEON_IN_ALL * executed.total()
    problems = [] if mostly_neon else [f"only {neon.total():,} of {executed.total():,} instructions are NEON"]
    for kernel, count in executed.most_common():
        if count >= executed.total() / 200:
            print(f"| {kernel} | {count:,} | {neon[kernel] / count:.0%} |")
        if count >= HOT_SHARE * executed.total() and neon[kernel] < LEAST_NEON_IN_EACH * count:
            problems.append(f"{kernel} is hot, but only {neon[kernel] / count:.0%} of it runs as NEON")
    return problems


def count_instructions(guest: Guest) -> dict[str, Replay]:
    replays = {}
    with guest.start(GUEST, "count", dlib_model() if guest.name.startswith("bookworm") else "") as process:
        assert process.stdin and process.stdout
        for offer in map(json.loads, process.stdout):
            while Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] != "S":
                time.sleep(0.01)
            replays[offer["name"]] = replay(process.pid, offer)
            process.stdin.write("\n")
    if process.returncode:
        sys.exit(f"{guest.name}: the count ended with code {process.returncode}")
    return replays


if __name__ == "__main__":
    sys.exit(main())
