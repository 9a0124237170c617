"""Shortening the first start: on a spare core, a second process compiles half of the kernels."""

import contextlib
import os
import sys
from pathlib import Path

from edgealign.kernels.cascade import run_cascade
from edgealign.kernels.parts import run_parts

LEAST_MEMORY_BYTES = 1500 * 2**20  # each compiler takes about 350 MB
LONGEST_WAIT_S = 600
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from edgealign.kernels import anchor, parts
for kernel in parts.run_parts, anchor.set_key, anchor.carry:
    kernel.compiled()
"""


def compile_side_by_side() -> None:
    """It does nothing unless both kernels are missing from the cache. What fails here is compiled on use."""
    if not (run_cascade.awaits_keeping() and run_parts.awaits_keeping() and _has_room()):
        return
    import subprocess

    from edgealign.kernels import contrast, convnet, gate, motion

    meanwhile = run_cascade, contrast.even_levels, convnet.run_convnet, motion.advance, gate.compare
    command, quiet = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)], subprocess.DEVNULL
    with (
        contextlib.suppress(OSError, subprocess.TimeoutExpired),
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as other,
    ):
        try:
            for kernel in meanwhile:
                if other.poll() is None:
                    kernel.compiled()
            other.wait(LONGEST_WAIT_S)
        finally:
            other.kill()


def _has_room() -> bool:
    """A frozen program, or one that embeds Python, has no interpreter to start."""
    if sys.platform != "linux" or getattr(sys, "frozen", False):
        return False
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    is_python = Path(sys.executable or "").name.startswith("python")
    return is_python and len(os.sched_getaffinity(0)) > 1 and memory >= LEAST_MEMORY_BYTES
