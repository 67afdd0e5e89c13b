"""The arrays of an agent's state, by their stored names, known without making them."""

import dataclasses
from typing import Any

import jax

from jaxrl_offline import arrays
from jaxrl_offline.agents import Spec, registry

__all__: list[str] = []


def of(agent: registry.Definition, config: Any, spec: Spec) -> dict[str, jax.ShapeDtypeStruct]:
    return arrays.named(jax.eval_shape(lambda: agent.make(config, spec).init(jax.random.key(0))))


def kept_by_row(agent: registry.Definition, config: Any, spec: Spec) -> set[str]:
    """Those that grow with the dataset, such as a return for each transition."""
    on_more_rows = of(agent, config, dataclasses.replace(spec, transitions=spec.transitions + 1))
    return {name for name, leaf in of(agent, config, spec).items() if leaf.shape != on_more_rows[name].shape}
