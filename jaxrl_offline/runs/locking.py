"""Locking a run's folder against other processes. The system holds the lock, so a killed process leaves none."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxrl_offline.errors import InputError


class BusyError(InputError):
    """Raised when another process has locked the run."""


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BusyError(f"{folder}: another process is training this run") from None
    try:
        for leftover in folder.glob("**/.*.npz.*.partial"):  # left by a trainer that was killed
            leftover.unlink()
        yield
    finally:
        lock.release()
