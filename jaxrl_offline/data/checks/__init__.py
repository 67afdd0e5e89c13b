"""Turning users' arrays into checked float32 and boolean columns. Errors name the field and the row."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_offline.data import frames
from jaxrl_offline.data.checks import magnitudes
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.steps import FEATURES, Observations, map_leaves
from jaxrl_offline.errors import InputError

# Losses square their inputs and sum them in float32, which ends at 3e38.
MAX_MAGNITUDE = 1e15
# Wide enough for probabilities that were saved with three decimals.
_SUM_TOLERANCE = 0.005

Refuse = Callable[[np.ndarray, Any, str, str], None]


def numeric(values: Any, name: str, source: str) -> np.ndarray:
    if isinstance(values, Mapping):
        raise InputError(f"{source}: {name} must be one array, but has the parts {', '.join(map(str, values))}")
    try:
        array = np.asarray(values)
        if array.dtype == object and array.ndim:
            array = np.array(array.tolist())
    except ValueError:
        sizes = [np.shape(np.asarray(row, dtype=object)) for row in values]
        row = next((i for i, size in enumerate(sizes) if size != sizes[0]), 0)
        raise InputError(f"{source}: {name}, row {row}: ragged, {sizes[row]} where row 0 is {sizes[0]}") from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{source}: {name} holds no rows")
    if array.dtype.kind not in "biuf":
        for row, item in enumerate(values):
            if np.asarray(item).dtype.kind not in "biuf":
                raise InputError(f"{source}: {name}, row {row}: {item!r} is not a number")
    return array


def vectors(values: Any, name: str, source: str, dtype: type = np.float32) -> np.ndarray:
    """Reads a (rows, width) array of finite values."""
    array = numeric(values, name, source)
    if array.ndim > 2:
        raise InputError(f"{source}: {name} has shape {array.shape}; rows must be flat vectors, not images")
    array = array.reshape(len(array), -1)
    # NaN fails both comparisons, and the common case makes no temporary array.
    if not (float(array.min()) >= -MAX_MAGNITUDE and float(array.max()) <= MAX_MAGNITUDE):
        row, column = np.argwhere(~(np.abs(array, dtype=np.float64) <= MAX_MAGNITUDE))[0]
        place = f"row {row}" + (f", column {column}" if array.shape[1] > 1 else "")
        raise InputError(f"{source}: {name}, {place}: {array[row, column]!s} is not a finite number within 1e15")
    return array.astype(dtype, copy=False)


def observations(values: Any, name: str, source: str) -> tuple[Observations, layout.Layout | None]:
    """Reads observations from an array, a dict or tuple of arrays, or a list of dicts or of tuples of arrays."""
    if isinstance(values, list) and values and _is_structured(values[0]):
        rows = [dict(layout.parts(row)) for row in values]
        if odd := [i for i, row in enumerate(rows) if row.keys() != rows[0].keys()]:
            raise InputError(f"{source}: {name}, row {odd[0]}: has other keys than row 0")
        parts = {path: [row[path] for row in rows] for path in rows[0]}
    else:
        parts = dict(layout.parts(values))
    if not parts:
        raise InputError(f"{source}: {name} holds no rows")
    names = {path: f"{name}/{path}".rstrip("/") for path in parts}
    arrays = {path: numeric(part, names[path], source) for path, part in parts.items()}
    first = next(iter(arrays))
    read = FieldChecker(source, len(arrays[first]), names[first])
    images = {path: read.images(array, names[path]) for path, array in arrays.items() if array.ndim > 2}
    columns = []
    for path in (path for path in arrays if path not in images):
        columns.append(read.vectors(arrays[path], names[path]))
        magnitudes.check_precision(arrays[path], f"{source}: {names[path]}")
    found = layout.of_shapes({path: array.shape[1:] for path, array in (arrays | images).items()})
    if found is None:
        return images[""] if images else columns[0], None
    if not images:
        return np.hstack(columns), found
    if FEATURES in images and columns:
        raise InputError(f"{source}: {names[FEATURES]} is an image, but that name is kept for the vectors. Rename it")
    return images | ({FEATURES: np.hstack(columns)} if columns else {}), found


def successors_of(own: Observations, parts: layout.Layout | None, values: Any, read: "FieldChecker") -> Observations:
    """Reads next_observations, which must have the form of the observations."""
    name = "next_observations"
    following, next_parts = observations(values, name, read.source)
    if next_parts != parts:
        raise InputError(f"{read.source}: {name} has other parts than observations")

    def checked(leaf: np.ndarray, successor: np.ndarray) -> np.ndarray:
        if leaf.ndim == 2:
            return read.vectors(successor, name, width=leaf.shape[1])
        if successor.shape != leaf.shape:
            raise InputError(f"{read.source}: {name} has shape {successor.shape}, but observations has {leaf.shape}")
        return successor

    return map_leaves(checked, own, following)


def _is_structured(row: Any) -> bool:
    return isinstance(row, Mapping) or (isinstance(row, tuple) and not all(map(np.isscalar, row)))


@dataclasses.dataclass(frozen=True)
class FieldChecker:
    """Reads further fields of a source whose field `first` has `rows` rows."""

    source: str
    rows: int
    first: str = "observations"
    dtype: type = np.float32

    def vectors(self, values: Any, name: str, width: int | None = None) -> np.ndarray:
        array = vectors(values, name, self.source, self.dtype)
        self._check_rows(array, name)
        if width is not None and array.shape[1] != width:
            raise InputError(f"{self.source}: {name} has {array.shape[1]} values in each row, not {width}")
        return array

    def images(self, array: np.ndarray, name: str) -> np.ndarray:
        self._check_rows(array, name)
        return frames.standard(array, f"{self.source}: {name}")

    def _check_rows(self, array: np.ndarray, name: str) -> None:
        if len(array) != self.rows:
            raise InputError(
                f"{self.source}: {name} has {len(array):,} rows but {self.first} has {self.rows:,}, "
                f"so row {min(len(array), self.rows)} is incomplete"
            )

    def scalars(self, values: Any, name: str) -> np.ndarray:
        return self.vectors(values, name, width=1)[:, 0]

    def flags(self, values: Any, name: str) -> np.ndarray:
        return self.flag_rows(values, name, width=1)[:, 0]

    def flag_rows(self, values: Any, name: str, width: int | None = None) -> np.ndarray:
        array = self.vectors(values, name, width)
        for column in array.T:
            self.refuse((column != 0) & (column != 1), column, name, "is neither 0 nor 1")
        return array == 1

    def refuse(self, bad: np.ndarray, values: np.ndarray, name: str, reason: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise InputError(f"{self.source}: {name}, row {row}: {values[row]:g} {reason}")


def check_propensities(propensity: np.ndarray, name: str, refuse: Refuse) -> None:
    refuse(propensity <= 0, propensity, name, "is not above 0, yet the action was taken")
    refuse(propensity > 1 + 1e-6, propensity, name, "is above 1, which the probability of a discrete action cannot be")


def check_targets(probs: np.ndarray, names: Sequence[str], refuse: Refuse) -> np.ndarray:
    """Checks rows of probabilities, and rescales them to undo rounding."""
    if probs.min() < 0:
        for column, name in zip(probs.T, names, strict=True):
            refuse(column < 0, column, name, "is a negative probability")
    total = probs.sum(axis=1)
    refuse(np.abs(total - 1) > _SUM_TOLERANCE, total, f"{names[0]} to {names[-1]}", "is their sum, which must be 1")
    return probs / total[:, None]
