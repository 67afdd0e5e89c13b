"""Dict and tuple observations as flat vectors: keys in sorted order, and tuples in their own."""

import fnmatch
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_offline.data import frames
from jaxrl_offline.data.steps import FEATURES, Observations
from jaxrl_offline.errors import InputError, suggestion

Layout = tuple[tuple[str, tuple[int, ...]], ...]
"""The path, such as goal/0, and the shape of each part of an observation, in the order of their columns."""


def parts(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping | tuple):
        for key in sorted(tree, key=str) if isinstance(tree, Mapping) else range(len(tree)):
            yield from parts(tree[key], f"{path}/{key}" if path else str(key))
    else:
        yield path, tree


def select(tree: Any, keys: Sequence[str], source: object) -> Any:
    """Selects the parts whose paths, or whose parents' paths, are among the keys. Without keys, it selects all."""
    if not keys:
        return tree
    found = dict(parts(tree))
    chosen: dict[str, Any] = {}
    for key in keys:
        if not (own := [path for path in found if fnmatch.fnmatch(path, key) or path.startswith(f"{key}/")]):
            hint = "" if "" in found else f" {suggestion(key, found)}"
            raise InputError(f"{source}: its observations have no part {key!r}.{hint}")
        chosen |= {path: found[path] for path in own}
    return chosen


def of_shapes(shapes: Mapping[str, tuple[int, ...]]) -> Layout | None:
    """Returns the layout of these shapes, or None for an observation of one part."""
    return None if list(shapes) == [""] else tuple((path, tuple(map(int, shape))) for path, shape in shapes.items())


def mask_columns(layout: Layout | None) -> slice | None:
    """Returns the columns of a flat observation that hold its action_mask."""
    first = 0
    for path, shape in layout or ():
        if path in ("action_mask", "action_masks") and shape:
            return slice(first, first + math.prod(shape))
        first += math.prod(shape) if len(shape) <= 1 else 0
    return None


def from_json(stored: Any) -> Layout | None:
    return tuple((str(path), tuple(map(int, shape))) for path, shape in stored) if stored else None


def flatten(observation: Any, layout: Layout) -> Any:
    """Flattens one structured observation, or a batch with a leading axis in every part."""
    given = {path: x if hasattr(x, "shape") else np.asarray(x) for path, x in parts(observation)}
    if given.keys() != dict(layout).keys():
        raise InputError(f"An observation has the parts {', '.join(dict(layout))}, not {', '.join(given)}")
    first, first_shape = layout[0]
    batch = given[first].shape[: given[first].ndim - len(first_shape)]
    for path, shape in layout:
        if given[path].shape != (*batch, *shape):
            raise InputError(f"The observation's {path} has shape {given[path].shape}, not {(*batch, *shape)}")
    # The arrays' own namespace, so that a policy can be traced by JAX.
    spaces = [x.__array_namespace__() for x in given.values() if not isinstance(x, np.ndarray | np.generic)]
    pieces = [given[path].reshape(*batch, math.prod(shape)) for path, shape in layout]
    return (spaces or [np])[0].concatenate(pieces, axis=-1)


def with_images(
    observation: Any, layout: Layout | None, images: Layout, peaks: Sequence[int] = (), dark: bool = False
) -> Observations:
    """Brings an observation that has images, or a batch of them, to the form in which a dataset holds it."""
    given = dict(parts(observation))
    vectors = tuple((path, shape) for path, shape in layout or () if len(shape) < 2)
    held = {*dict(images), *[FEATURES] * bool(vectors)}
    if given.keys() not in (held, dict(layout or images).keys()):
        wanted = f"has the parts {', '.join(dict(layout))}" if layout else "is one image"
        raise InputError(f"An observation {wanted}, not {', '.join(given) or 'one array'}")
    found = {
        path: frames.matched(given[path], shape, f"The observation's {path}" if path else "Observations", peak, dark)
        for (path, shape), peak in zip(images, peaks or [frames.WHITE] * len(images), strict=True)
    }
    if vectors:
        size = sum(math.prod(shape) for _, shape in vectors)
        own = vectors if given.keys() == dict(layout or ()).keys() else ((FEATURES, (size,)),)
        found[FEATURES] = flatten({path: given[path] for path, _ in own}, own).astype(np.float32)
    return found if layout else found[""]


def unflatten(rows: np.ndarray, layout: Layout) -> Any:
    """The inverse of `flatten` for a batch."""
    pieces = np.split(rows, np.cumsum([math.prod(shape) for _, shape in layout])[:-1], axis=1)
    return nested({path: x.reshape(len(rows), *shape) for (path, shape), x in zip(layout, pieces, strict=True)})


def nested(leaves: Mapping[str, Any]) -> Any:
    """The inverse of `parts`. Parts numbered from 0 become a tuple again."""
    tree: dict[str, Any] = {}
    for path, leaf in leaves.items():
        *parents, name = path.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = leaf

    def with_tuples(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        numbered = list(node) == [str(i) for i in range(len(node))]
        return tuple(map(with_tuples, node.values())) if numbered else {k: with_tuples(v) for k, v in node.items()}

    return with_tuples(tree)
