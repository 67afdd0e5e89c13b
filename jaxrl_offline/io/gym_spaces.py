"""Gymnasium's spaces, which simulators and Minari declare, in this package's terms."""

import math
from typing import Any, NamedTuple

from gymnasium import spaces

from jaxrl_offline.data import frames
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.columns.layout import Layout
from jaxrl_offline.data.spaces import Box, Discrete, Space
from jaxrl_offline.errors import InputError


class Observations(NamedTuple):
    size: int
    states: int | None
    layout: Layout | None
    images: Layout = ()


def observations_of(space: Any, source: object) -> Observations:
    def plain(space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: plain(part) for key, part in space.items()}
        return tuple(map(plain, space)) if isinstance(space, spaces.Tuple) else space

    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Observations(1, int(space.n), None)
    parts = dict(layout.parts(plain(space)))
    for part in parts.values():
        if part.shape is None:
            raise InputError(f"{source}: observations must be numbers of a fixed shape, not {type(part).__name__}")
    shapes = {path: part.shape for path, part in parts.items()}
    images = {path: frames.standard_shape(x, f"{source}: an observation") for path, x in shapes.items() if len(x) > 1}
    size = sum(math.prod(shape) for shape in shapes.values() if len(shape) < 2)
    return Observations(size, None, layout.of_shapes(shapes | images), tuple(sorted(images.items())))


def actions_of(space: Any, source: object) -> Space:
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        return Box.of(space.low, space.high)
    raise InputError(f"{source}: actions must be a Box, or Discrete from 0, not {space}")
