"""Checking what a user hands to a policy. Traced arrays pass with only their shapes checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_offline.data import Schema
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.steps import FEATURES
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError


def observations(values: Any, sizes: Interface, peaks: Sequence[int] = (), dark: bool = False) -> Any:
    """Checks observations and returns them flat, with the features on the last axis and any pixels after them."""
    if sizes.images:
        held = dict(layout.parts(layout.with_images(values, sizes.layout, sizes.images, peaks, dark)))
        vector = ((FEATURES, (sizes.observation_size,)),) if sizes.observation_size else ()
        flat = layout.flatten(held, vector + sizes.images)
        return _vectors(flat, "observation", flat.shape[-1]).astype(np.float32)
    if sizes.layout and isinstance(values, Mapping | tuple):
        values = layout.flatten(values, sizes.layout)
    elif isinstance(values, Mapping):
        raise InputError("This policy was trained on flat observations, not on dicts")
    if not sizes.states:
        return _vectors(values, "observation", sizes.observation_size)
    values = _ids(values, "observation", sizes.states)
    # A state's number may come bare, or in a column as datasets keep it.
    return values if values.ndim > 1 and values.shape[-1] == 1 else values[..., None]


def has_names(values: Any, schema: Schema) -> bool:
    """Tells whether it is a DataFrame, a row of one or a dict of columns. Numbered columns count as an array."""
    if isinstance(values, Mapping):
        return True
    names = values.keys() if hasattr(values, "iloc") else ()
    return any(isinstance(name, str) or str(name) == schema.columns[0].name for name in names)


def by_name(values: Any, schema: Schema, actions: int | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Reads observations from named columns. Given the number of `actions`, it also reads any columns of masks."""
    import pandas as pd

    from jaxrl_offline.io.tables.files.sources import of_frame
    from jaxrl_offline.io.tables.matching import Matcher

    is_one_row = values.ndim == 1 if hasattr(values, "iloc") else not any(map(np.ndim, values.values()))
    matcher = Matcher(schema, actions)
    observation, legal, _ = matcher(of_frame(pd.DataFrame([dict(values)] if is_one_row else values)))
    matcher.report()
    return (observation[0], None if legal is None else legal[0]) if is_one_row else (observation, legal)


def is_text(values: Any) -> bool:
    return not isinstance(values, jax.Array) and np.asarray(values).dtype.kind in "OUS"


def masks(legal: Any, sizes: Interface, known: Any = None) -> Any:
    """Checks masks of legal actions. `known` are the only actions that the policy can take, if it cannot take all."""
    if legal is None:
        return None
    legal = _vectors(legal, "mask of legal actions", sizes.action_size) != 0
    if not sizes.discrete or (isinstance(legal, np.ndarray) and not _among(legal, known).any(axis=-1).all()):
        raise InputError("A mask needs discrete actions, and at least one legal action in each row")
    return legal


def _among(legal: np.ndarray, known: Any) -> np.ndarray:
    return legal if known is None else legal[..., np.asarray(known)]


def actions(values: Any, sizes: Interface) -> Any:
    return (_ids if sizes.discrete else _vectors)(values, "action", sizes.action_size)


def keys(key: Any, batch_shape: tuple[int, ...]) -> Any:
    """Returns the two raw words of one random key, or of a key for each row."""
    if key is None:
        return None
    typed = isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    words = jax.random.key_data(key) if typed else key
    if getattr(words, "dtype", None) != np.uint32 or words.shape not in ((2,), (*batch_shape, 2)):
        raise InputError("key is one jax.random.key(seed), or one for each observation")
    return words


def _vectors(values: Any, name: str, size: int) -> Any:
    if not isinstance(values, jax.core.Tracer):
        values = np.atleast_1d(np.asarray(values, np.float32))
        _refuse(~np.isfinite(values), name, "is not finite")
    if values.shape[-1:] != (size,):
        raise InputError(f"Each {name} has {size} values for this policy, but the array's shape is {values.shape}")
    return values


def _ids(values: Any, name: str, count: int) -> Any:
    if not isinstance(values, jax.core.Tracer):
        values = np.asarray(values)
        _refuse(
            ~((values >= 0) & (values < count) & (values == np.floor(values))), name, f"is not one of 0 to {count - 1}"
        )
    return values.astype(np.int32)


def _refuse(bad: np.ndarray, name: str, reason: str) -> None:
    if bad.any():
        raise InputError(f"{name}[{', '.join(map(str, np.argwhere(bad)[0]))}] {reason}")
