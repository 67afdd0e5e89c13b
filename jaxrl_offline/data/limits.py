"""Refusing data that cannot fit in memory, before any is read."""

import math
import os

from jaxrl_offline.errors import InputError


def host_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_fits(source: object, size: int) -> None:
    """`size` is the bytes of the arrays. Loading may need as much again."""
    if 2 * size > (memory := host_memory()):
        raise InputError(
            f"{source}: its arrays take {size / 1e9:,.1f} GB and loading needs up to twice that, "
            f"but this machine has {memory / 1e9:,.1f} GB"
        )
