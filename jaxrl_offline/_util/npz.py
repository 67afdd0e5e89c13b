"""Reading .npz files. Nothing is unpickled, and any damage gets one line."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from jaxrl_offline.errors import InputError, first_line


@contextlib.contextmanager
def opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    with (
        _as_input_error(path, "the file"),
        path.open("rb") as stream,
        np.lib.npyio.NpzFile(stream, allow_pickle=False) as file,
    ):
        yield file


def read(path: Path, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    arrays = {}
    with opened(path) as file:
        for name in file.files if names is None else names:
            with _as_input_error(path, name):
                arrays[name] = file[name]
                if not isinstance(arrays[name], np.ndarray):
                    raise ValueError("it is no array")
    return arrays


@contextlib.contextmanager
def _as_input_error(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # one flipped byte can fail in zipfile, zlib, tokenize or NumPy
        ragged = "it is ragged or holds Python objects, and pickles are never loaded"
        cause = ragged if "pickle" in str(error) else first_line(error)
        raise InputError(f"{path}: cannot be read: {part}: {cause}") from None
