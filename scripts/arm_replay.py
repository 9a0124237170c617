"""Counting the aarch64 instructions that one Python call executes.

QEMU can only trace a whole run, which takes hours for an interpreter. So the guest stops just before the
call, and Unicorn runs that one call on a copy of the guest's memory, Python and every library included.
"""

import bisect
import collections
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import unicorn
from unicorn import arm64_const as arm

_CHUNK = 2**16
_CACHE_LINE = 64
_STACK_TOP, _STACK_BYTES = 2**47 - 2**32, 2**23
_CLOCK_GETTIME, _FUTEX = 113, 98


@dataclass
class Block:
    """A run of instructions with no branch into or out of its middle."""

    address: int
    words: np.ndarray
    runs: int
    owner: str  # a kernel's name, or a library's
    is_kernel: bool

    @property
    def executed(self) -> int:
        return self.runs * len(self.words)

    def matching(self, mask: int, *values: int) -> int:
        return self.runs * int(np.isin(self.words & mask, values).sum())

    @property
    def neon(self) -> int:
        """Executed Advanced SIMD arithmetic, with the loads and stores of vector registers beside it."""
        arithmetic = self.matching(0x9E00_0000, 0x0E00_0000)
        return arithmetic and arithmetic + self.matching(0x0E00_0000, 0x0C00_0000)


@dataclass
class Replay:
    blocks: list[Block]
    bytes_touched: int  # in whole cache lines


def replay(pid: int, offer: dict[str, Any]) -> Replay:
    """`pid` is a sleeping qemu-aarch64 that we started, whose guest addresses are its own."""
    machine = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
    machine.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
    machine.mem_map(_STACK_TOP - _STACK_BYTES, _STACK_BYTES + _CHUNK)
    for register, value in (
        (arm.UC_ARM64_REG_SP, _STACK_TOP),
        (arm.UC_ARM64_REG_LR, _STACK_TOP),
        (arm.UC_ARM64_REG_X0, offer["argument"]),
        (arm.UC_ARM64_REG_TPIDR_EL0, offer["thread_pointer"]),
    ):
        machine.reg_write(register, value)
    runs: collections.Counter[tuple[int, int]] = collections.Counter()
    lines: set[int] = set()

    def on_block(_: Any, address: int, size: int, data: None) -> None:
        runs[address, size] += 1

    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        machine.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, _copy_in, memory.fileno())
        machine.hook_add(unicorn.UC_HOOK_INTR, _system_call)
        machine.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
        accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        machine.hook_add(accesses, lambda _, kind, address, *rest: lines.add(address // _CACHE_LINE))
        machine.emu_start(offer["function"], _STACK_TOP)
    if not machine.reg_read(arm.UC_ARM64_REG_X0):
        raise RuntimeError(f"{offer['name']} raised an exception when it was replayed")
    owner = _Owners(pid, offer["kernels"])
    blocks = [
        Block(address, np.frombuffer(machine.mem_read(address, size), "<u4"), count, *owner(address))
        for (address, size), count in runs.items()
    ]
    return Replay(blocks, len(lines) * _CACHE_LINE)


def _copy_in(machine: Any, access: int, address: int, size: int, value: int, memory: int) -> bool:
    page = os.sysconf("SC_PAGE_SIZE")
    mapped = {start for start, _, _ in machine.mem_regions()}
    for start in {address // _CHUNK * _CHUNK, (address + size - 1) // _CHUNK * _CHUNK} - mapped:
        machine.mem_map(start, _CHUNK)
        for at in range(start, start + _CHUNK, page):
            try:
                machine.mem_write(at, os.pread(memory, page, at))
            except OSError:
                if at <= address < at + page:
                    return False
    return True


def _system_call(machine: Any, interrupt: int, data: None) -> None:
    """A warm call may read the clock or wake a lock. Neither needs an answer."""
    number = machine.reg_read(arm.UC_ARM64_REG_X8)
    if interrupt != 2 or number not in (_CLOCK_GETTIME, _FUTEX):
        raise RuntimeError(f"the replay met exception {interrupt} with x8 = {number}, which it cannot handle")
    machine.reg_write(arm.UC_ARM64_REG_X0, 0)


class _Owners:
    """Names the library that holds an address or, in memory that no file backs, the kernel."""

    def __init__(self, pid: int, kernels: dict[str, str]) -> None:
        rows = [line.split(maxsplit=5) for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
        self._files = [(int(row[0].split("-")[0], 16), Path(row[5]).name if row[5:] else "") for row in rows]
        self._kernels = sorted((int(address), name) for address, name in kernels.items())

    def __call__(self, address: int) -> tuple[str, bool]:
        if file := self._last_at(self._files, address):
            return file.split(".")[0], False
        return self._last_at(self._kernels, address), True

    @staticmethod
    def _last_at(starts: list[tuple[int, str]], address: int) -> str:
        return starts[bisect.bisect_right(starts, address, key=lambda start: start[0]) - 1][1]
