"""JAX's cache of compiled programs, for the commands. Turning it on changes the whole process."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

from jaxrl_offline._util import files

_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def turn_on() -> None:
    """Turns the cache on, unless JAX_ENABLE_COMPILATION_CACHE is false. JAX's own variables take precedence."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = files.cache_folder() / "compiled"
    with contextlib.suppress(OSError):  # a home that cannot be written to only costs time
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
            _heal_on_failure(folder)


def _heal_on_failure(folder: Path) -> None:
    """Repairs the cache when JAX warns of a bad entry.

    JAX never replaces a truncated entry, and one with no time of access stops all further writing.
    """
    show = warnings.showwarning

    def heal_or_show(message: Any, *place: Any) -> None:
        if not (failure := _FAILURE.match(str(message))):
            return show(message, *place)
        unread = set(folder.glob(f"{glob.escape(failure[2])}-*-cache")) if failure[1] == "reading" else set()
        with contextlib.suppress(OSError):
            for entry in folder.glob("*-cache"):
                if entry in unread or not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                    entry.unlink(missing_ok=True)

    warnings.showwarning = heal_or_show  # type: ignore[assignment]
