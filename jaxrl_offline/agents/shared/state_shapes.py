"""The shapes of an agent's state under the arrays' stored names, found without allocating them."""

import dataclasses
from typing import Any, NamedTuple

import jax

from jaxrl_offline._util import arrays
from jaxrl_offline.agents import Spec, registry


class StateShapes(NamedTuple):
    fixed: dict[str, jax.ShapeDtypeStruct]
    by_row: set[str]
    """The names of the arrays that grow with the dataset, such as a return for each transition."""


def of(agent: registry.Definition, config: Any, spec: Spec) -> StateShapes:
    def shapes(spec: Spec) -> dict[str, Any]:
        return arrays.named(jax.eval_shape(lambda: agent.make(config, spec).init(jax.random.key(0))))

    leaves = shapes(spec)
    on_more_rows = shapes(dataclasses.replace(spec, transitions=spec.transitions + 1))
    fixed = {name: leaf for name, leaf in leaves.items() if leaf.shape == on_more_rows[name].shape}
    return StateShapes(fixed, by_row=leaves.keys() - fixed.keys())
