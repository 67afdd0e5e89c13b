"""Images in the one form in which they are kept: uint8, with the channels last, and each frame once."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl_offline._util import machine
from jaxrl_offline.errors import InputError

Shape = tuple[int, ...]

WHITE = 255
# Values that all stay below this are the codes of a grid's cells, and not intensities.
_FEWEST_SHADES = 32
_SMALLEST_SIDE = 3
# Smaller arrays of fractions are tables of measurements, which bytes would round.
_SMALLEST_PHOTO = 16
_BYTES_AT_ONCE = 2**22
_PROJECTIONS = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of a large array, usually of frames, without a copy of them. Indexing it gives an array."""

    frames: Any
    rows: Any

    @property
    def ndim(self) -> int:
        return self.frames.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.frames.dtype

    @property
    def shape(self) -> Shape:
        return len(self), *self.frames.shape[1:]

    @property
    def nbytes(self) -> int:
        return len(self) * self.frames[0].nbytes

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Any:
        return self.frames[self.rows[rows]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]


def selected(frames: np.ndarray | Selection, rows: np.ndarray) -> Selection:
    if isinstance(frames, Selection):
        return Selection(frames.frames, frames.rows[rows])
    return Selection(frames, rows.astype(np.int32))


def blocks_of(frames: Any) -> Iterator[slice]:
    """Divides the rows into blocks of a few megabytes."""
    size = max(1, _BYTES_AT_ONCE // max(1, int(np.prod(frames.shape[1:]))))
    return (slice(first, min(first + size, len(frames))) for first in range(0, len(frames), size))


def joined(parts: list[Any]) -> np.ndarray:
    """Concatenates arrays of frames. It empties the list as it goes, so that they are not all held twice."""
    whole = machine.aligned_bytes((sum(map(len, parts)), *parts[0].shape[1:]))
    end = len(whole)
    while parts:
        part = parts.pop()
        end -= len(part)
        for rows in blocks_of(part):
            whole[end:][rows] = part[rows]
    return whole


def standard_shape(shape: Shape, place: str) -> Shape:
    """Returns the (height, width, channels) of an image that may lack its channels, or have them first."""
    if len(shape) > 3:
        raise InputError(
            f"{place} has shape {shape} at each step. Give single frames, and stack them with --frame-stack"
        )
    standard = (*shape, 1) if len(shape) == 2 else (*shape[1:], shape[0]) if _has_channels_first(shape) else shape
    if min(standard[:2]) < _SMALLEST_SIDE:
        raise InputError(f"{place} has shape {shape} at each step, which is neither a vector nor an image. Flatten it")
    return tuple(map(int, standard))


def _has_channels_first(shape: Shape) -> bool:
    first, *sides = shape
    return first < min(sides) and (first in (1, 3, 4) or sides[0] == sides[1] or min(sides) >= _SMALLEST_PHOTO)


def standard(array: np.ndarray, place: str) -> np.ndarray:
    """Brings a log's images, with the row first, to the standard form. Those that have it are not copied."""
    shape = standard_shape(array.shape[1:], place)
    array = _with_shape(array, shape, place)
    if array.dtype == np.uint8 and array.flags.c_contiguous:
        return array
    factor = _factor(array, place)
    whole = machine.aligned_bytes(array.shape)
    for rows in blocks_of(array):
        whole[rows] = np.round(factor * array[rows]) if array.dtype.kind == "f" else factor * array[rows]
    return whole


def matched(images: Any, shape: Shape, place: str, peak: int = WHITE, may_be_dark: bool = False) -> Any:
    """Brings images with any leading axes to the form of a log's, given its `peak_of` and `has_dark`."""
    if not isinstance(images, np.ndarray) and _is_traced(images):
        return _matched_traced(_with_shape(images, shape, place), place, peak, may_be_dark)
    images = _with_shape(np.asarray(images), shape, place)
    are_codes = 1 < peak < WHITE
    if are_codes and images.max() >= _FEWEST_SHADES:
        raise InputError(f"{place} reaches {images.max():g}, but the images of the log reached only {peak}")
    if images.dtype == np.uint8:
        return images
    if may_be_dark and images.dtype.kind not in "biu" and images.max() == 1 and _are_whole(images):
        raise _dark_or_white(place)
    factor = _factor(images, place)
    return np.round(images * (1 if are_codes else factor)).astype(np.uint8)


def _matched_traced(images: Any, place: str, peak: int, may_be_dark: bool) -> Any:
    """Does the same under `jit`, where no value can be checked."""
    if images.dtype.kind in "iu":
        return images
    if may_be_dark and images.dtype != bool:
        raise _dark_or_white(place)
    values = images.astype(np.float32)
    return values if 1 < peak < WHITE else values * (1 + (WHITE - 1) * (values.max() <= 1))


def _dark_or_white(place: str) -> InputError:
    return InputError(f"{place} must be uint8. The log has almost black frames, so 1.0 could be dark or white")


def _is_traced(images: Any) -> bool:
    import jax  # the data tools do without it

    return isinstance(images, jax.core.Tracer)


def _with_shape(images: Any, shape: Shape, place: str) -> Any:
    height, width, channels = shape
    if images.shape[-3:] == shape:
        return images
    if images.shape[-3:] == (channels, height, width) and (channels > 1 or images.ndim > 3):
        return images.swapaxes(-3, -2).swapaxes(-2, -1)
    if channels == 1 and images.shape[-2:] == (height, width):
        return images[..., None]
    raise InputError(f"{place} must be images of shape {shape}, but the array's shape is {images.shape}")


def _factor(images: np.ndarray, place: str) -> int:
    """Returns what takes the values to the range of a byte, or refuses values that are not an image's."""
    if images.dtype == bool:
        return WHITE
    advice = "Scale an image to 0-255 or 0-1, and flatten measurements into a vector"
    if not (images.min() >= 0 and (highest := images.max()) <= WHITE):
        index = np.unravel_index(np.argmin((images >= 0) & (images <= WHITE)), images.shape)
        row = f", row {index[0]}" if images.ndim > 3 else ""
        raise InputError(f"{place}{row}: {images[index]:g} is not the value of a pixel. {advice}")
    if images.dtype.kind != "f":
        return 1
    is_photo = min(images.shape[-3:-1]) >= _SMALLEST_PHOTO and not 1 < highest < _FEWEST_SHADES
    factor = WHITE if highest <= 1 else 1
    if not is_photo and not all(_are_whole(factor * images[rows]) for rows in blocks_of(images)):
        raise InputError(f"{place} holds fractions up to {highest:g}, which are not the values of pixels. {advice}")
    return factor


def _are_whole(values: np.ndarray) -> bool:
    return np.allclose(values, np.round(values), rtol=2e-3, atol=0)  # as closely as float16 keeps them


def peak_of(frames: Any) -> int:
    """Returns the value that a network sees as 1. For images that are only on or off, that is any above 0."""
    seen = np.zeros(WHITE + 1, bool)
    for rows in blocks_of(frames):
        block = frames[rows]
        seen[block[block > 0]] = True
        if seen.sum() > 1 and seen[_FEWEST_SHADES:].any():
            return WHITE
    return int(np.flatnonzero(seen)[-1]) if seen.sum() > 1 else 1


def has_dark(frames: Any) -> bool:
    """Tells whether some frame reaches just 1. As floats, it would look like a bright one on the scale from 0 to 1."""
    return any((frames[rows].max(axis=(1, 2, 3)) == 1).any() for rows in blocks_of(frames))


def projected(frames: Any) -> np.ndarray:
    """Sums each frame's pixels under a few fixed patterns of signs, which keep distances (Achlioptas 2003).

    The sums are exact, and so the same on every machine. Stored runs depend on them.
    """
    size = int(np.prod(frames.shape[1:]))
    signs = np.float32(2 * np.random.RandomState(0).randint(2, size=(size, _PROJECTIONS)) - 1)
    return np.concatenate([frames[rows].reshape(-1, size).astype(np.float32) @ signs for rows in blocks_of(frames)])
