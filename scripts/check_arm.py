"""Install the wheel on emulated 64-bit ARM, as on a Raspberry Pi, and check it there.

    python scripts/check_arm.py [TARGET ...]

For each target it compiles every kernel, runs `edgealign doctor`, every model's self-test and the demo, and
asserts that the loops which do the work run as NEON. It prints the instructions executed for one face.
Needs x86-64 Linux with apt. It installs nothing outside its folder, and needs no root.
"""

import argparse
import collections
import itertools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from arm_replay import Block, Replay, replay
from debian_root import WORK_FOLDER, unpack
from foreign_python import build_wheel, install

import edgealign

PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
TARGETS = [f"{release}-{core}" for release in PYTHONS for core in ("a53", "a72", "a76")]
DEFAULT_TARGETS = ["bookworm-a53", "bookworm-a76", "trixie-a72"]
GUEST = Path(__file__).resolve().with_name("arm_guest.py")

HOT_SHARE = 0.03  # of the kernels' instructions: a function that takes more must be mostly NEON
LEAST_NEON_SHARE = 0.5
DEMO_TOLERANCE_PX = 0.5


@dataclass
class Guest:
    name: str
    command: list[str]
    environment: dict[str, str]
    folder: Path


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
    failures = []
    with ThreadPoolExecutor(len(guests)) as pool:
        for guest, done in zip(guests, pool.map(run_checks, guests), strict=True):
            print(f"\n== {guest.name}\n{done.stdout}", flush=True)
            problems = (
                check_demo(guest) + check_neon(guest) if done.returncode == 0 else ["its checks failed"]
            )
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
        guests.append(Guest(target, [*map(str, [*emulator, python, GUEST])], environment, folder / target))
    return guests


def dlib_model() -> str:
    """dlib's 68-point model, if the package face-recognition-models is installed here."""
    package = find_spec("face_recognition_models")
    if package is None or package.origin is None:
        return ""
    return str(Path(package.origin).parent / "models" / "shape_predictor_68_face_landmarks.dat")


def run_checks(guest: Guest) -> subprocess.CompletedProcess[str]:
    command = [*guest.command, "check", "demo.jsonl"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, env=guest.environment, cwd=guest.folder, text=True, **output)  # type: ignore[call-overload]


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
    for name, (blocks, touched) in ((name, vars(result).values()) for name, result in replays.items()):
        executed, in_kernels = sum(b.executed for b in blocks), sum(b.executed for b in blocks if b.is_kernel)
        neon = sum(block.neon for block in blocks)
        print(
            f"| {name} | {executed:,} | {in_kernels / executed:.0%} | {neon / executed:.0%} | {touched >> 10:,} |"
        )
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
    problems = [] if executed else ["no kernel ran"]
    for kernel, count in executed.most_common():
        if count >= executed.total() / 200:
            print(f"| {kernel} | {count:,} | {neon[kernel] / count:.0%} |")
        if count >= HOT_SHARE * executed.total() and neon[kernel] < LEAST_NEON_SHARE * count:
            problems.append(f"{kernel} is hot, but only {neon[kernel] / count:.0%} of it runs as NEON")
    return problems


def count_instructions(guest: Guest) -> dict[str, Replay]:
    with_dlib = guest.name.startswith("bookworm")
    command, replays = [*guest.command, "count", dlib_model() if with_dlib else ""], {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, env=guest.environment, cwd=guest.folder, text=True, bufsize=1, **pipes
    ) as process:  # type: ignore[call-overload]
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
