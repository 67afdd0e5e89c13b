"""The cores and memory that this process may use, which under Slurm or in a container are less than the node's."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_PROCESSORS = Path("/proc/cpuinfo")
_ALIGNMENT = 64


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    counts += [math.ceil(int(quota) / int(period)) for quota, period in _limits("", "cpu.max")]
    return min(counts + _from_environment("SLURM_CPUS_PER_TASK"))


def memory() -> float:
    """Returns the memory that this process may use, in bytes."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf]
    sizes += [int(size) for [size] in (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))]
    return min(sizes + [2**20 * megabytes for megabytes in _from_environment("SLURM_MEM_PER_NODE")])


def aligned_bytes(shape: tuple[int, ...]) -> np.ndarray:
    """Returns an empty uint8 array at an address where JAX on a CPU uses it in place, and makes no copy."""
    size = math.prod(shape)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].reshape(shape)


@functools.cache
def lacks_bfloat16() -> bool:
    """Tells whether the cores are known to lack bfloat16 instructions: x86's avx512_bf16 or amx_bf16, or Arm's bf16."""
    return _PROCESSORS.exists() and "bf16" not in _PROCESSORS.read_text()


def _limits(controller: str, name: str) -> Iterator[list[str]]:
    """Reads the limits of this process's control group and of those above it. Version 2 names no controller."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents) if controllers == controller else ():
            with contextlib.suppress(OSError):
                words = (_CONTROL_GROUPS / controller / folder / name).read_text().split()
                yield from [words] if words[0].isdigit() else []


def _from_environment(name: str) -> list[int]:
    value = os.environ.get(name, "")
    return [int(value)] if value.isdigit() and int(value) else []
