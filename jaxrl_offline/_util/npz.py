"""Reading .npz files. Nothing is unpickled, and any damage gets one line."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline._util import machine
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
                assert file.zip is not None
                if name in file and f"{name}.npy" not in file.zip.namelist():
                    raise ValueError("it is no array")
                with file.zip.open(f"{name}.npy") as stream:
                    arrays[name] = read_array(stream)
    return arrays


def shape_of(path: Path, name: str) -> tuple[int, ...]:
    with opened(path) as file, _as_input_error(path, name):
        assert file.zip is not None
        with file.zip.open(f"{name}.npy") as stream:
            return _header_of(stream)[0]


def _header_of(stream: Any) -> tuple[Any, ...]:
    formats = np.lib.format
    is_short = formats.read_magic(stream) == (1, 0)
    return (formats.read_array_header_1_0 if is_short else formats.read_array_header_2_0)(stream)


def read_array(stream: Any, rows: int | None = None, out: np.ndarray | None = None) -> np.ndarray:
    """Reads an .npy stream. Of frames it reads only the first `rows`, straight into `out` or an aligned array."""
    shape, is_fortran, dtype = _header_of(stream)
    if dtype != np.uint8 or len(shape) < 3 or is_fortran:
        if out is not None:
            raise ValueError("it holds no uint8 frames")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
    wanted = shape[0] if rows is None else min(rows, shape[0]), *shape[1:]
    out = machine.aligned_bytes(wanted) if out is None else out
    if out.shape != wanted:
        raise ValueError(f"its frames have shape {shape}, not {out.shape}")
    for block in np.array_split(out.reshape(-1), 1 + out.size // 2**22):
        if stream.readinto(block.data) < block.size:
            raise ValueError("it is cut short")
    return out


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
