"""Users' paths, and writing files so that a crash or a full disk leaves the previous version whole."""

import contextlib
import json
import os
import secrets
import urllib.parse
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import platformdirs

from jaxrl_offline.errors import InputError

T = TypeVar("T")

_LONGEST_NAME = 200
_OF_A_RUN = {"config.json", "metrics.jsonl", "status.json", "policy.npz", "state.npz", "episodes.npz", "support.npz"}


def path(given: str | os.PathLike) -> Path:
    """Returns a path with ~ expanded. A name such as ~$book.xlsx stays as it is."""
    return Path(os.path.expanduser(given))


def cache_folder() -> Path:
    """Returns the folder for downloads and compiled programs."""
    return path(os.environ.get("JAXRL_OFFLINE_CACHE") or platformdirs.user_cache_dir("jaxrl-offline"))


def name_for(text: str, safe: str = "") -> str:
    """Turns any text into a file's name that is short enough for any file system."""
    name = urllib.parse.quote(text, safe, errors="surrogateescape")
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}-{zlib.crc32(name.encode()):08x}"


def check_output(output: Path, overwrite: bool, inputs: Iterable[str | os.PathLike] = ()) -> None:
    """Refuses to replace a file unasked, and to replace an input or a part of a run at all."""
    if not output.exists():
        return
    place = output.resolve()
    for source in (path(x).resolve() for x in inputs):
        if source.exists() and (place.samefile(source) or place in source.parents or source in place.parents):
            raise InputError(f"{output} is the source itself, or a part of it. Choose another name")
    run = place.parents[1] if place.parent.name == "checkpoints" else place.parent
    if (run / "config.json").exists() and (place.name in _OF_A_RUN or run != place.parent):
        raise InputError(f"{output} is a part of the run {run}. Choose another name")
    if not overwrite:
        raise InputError(f"{output} exists. Choose another name, or pass --overwrite")


def while_unchanged(read: Callable[..., T], inputs: Iterable[Path]) -> Callable[..., T]:
    """Wraps a reader that is called later, so that it refuses files that have been written since now."""
    written = {file: file.stat().st_mtime_ns for file in inputs}

    def checked(*arguments: Any) -> T:
        try:
            return read(*arguments)
        finally:
            for file, time in written.items():
                if not file.exists() or file.stat().st_mtime_ns != time:
                    raise InputError(f"{file} was changed while the log was in use")

    return checked


@contextlib.contextmanager
def replacing(output: str | os.PathLike) -> Iterator[BinaryIO]:
    """Opens a temporary file that takes the place of `output` once it is safely on disk. Each writer has its own."""
    place = path(output)
    place.parent.mkdir(parents=True, exist_ok=True)
    temporary = place.with_name(f".{name_for(place.name)}.{secrets.token_hex(4)}.partial")
    try:
        with temporary.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(place)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(place)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_json(output: Path, content: Any) -> None:
    with replacing(output) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
