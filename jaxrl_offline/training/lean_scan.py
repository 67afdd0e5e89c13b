"""A scan of small steps that launches few kernels, which is what bounds its speed on an accelerator.

The step's own operations are kept, and only moved. Those that do not read the state, such as keys, batches and noise,
run before the scan for all steps at once. Those that only serve the metrics run after it. Small arrays of the state
travel as one vector, so that one kernel takes their optimiser's and their targets' steps.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

Step = Callable[[Any, Array], tuple[Any, Any]]
"""(state, the step's number) -> (state, metrics)"""

# Larger arrays cost more to move than a launch does.
_SMALL = 2**16
# A matrix that is cut out of a vector needs a kernel of its own before a product can read it.
_TINY = 1024


def scan(step: Step, state: Any, numbers: Array) -> tuple[Any, Any]:
    """Equals `jax.lax.scan(step, state, numbers)`, with fewer kernel launches."""
    parts = _Parts(step, state, numbers[0])
    if parts.jaxpr.effects:  # an agent's prints and callbacks keep their order
        return jax.lax.scan(step, state, numbers)
    known = dict(zip(parts.state_in, jax.tree.leaves(state), strict=True)) | parts.constants
    changing = _Packing(parts.carried, _TINY)
    drawn = _Packing(parts.drawn, _TINY)
    kept = _Packing(parts.kept, _SMALL)

    def before(number: Array) -> Any:
        return drawn.pack(parts.evaluate(parts.drawn, known | {parts.number: number}))

    def during(carried: Any, early: Any) -> tuple[Any, Any]:
        values = parts.evaluate(
            [*parts.carried_out, *parts.kept], known | changing.unpack(carried) | drawn.unpack(early)
        )
        return changing.pack(values[: len(parts.carried)]), kept.pack(values[len(parts.carried) :])

    def after(early: Any, late: Any) -> list[Any]:
        return parts.evaluate(parts.metrics, known | drawn.unpack(early) | kept.unpack(late))

    early = jax.vmap(before)(numbers)
    carried, late = jax.lax.scan(during, changing.pack([known[x] for x in parts.carried]), early, len(numbers))
    metrics = jax.vmap(after, axis_size=len(numbers))(early, late)
    known |= changing.unpack(carried)
    return jax.tree.unflatten(parts.results, [*(known[x] for x in parts.state_in), *metrics])


def bytes_held(step: Step, state: Any) -> int:
    """Returns the bytes held for each step of a scan, besides what the step itself needs."""
    parts = _Parts(step, state, jnp.int32(0))
    return sum(x.aval.size * x.aval.dtype.itemsize for x in (*parts.drawn, *parts.kept))


class _Parts:
    """A step's traced program, and the variables at which it is cut."""

    def __init__(self, step: Step, state: Any, number: Any) -> None:
        closed, results = jax.make_jaxpr(step, return_shape=True)(state, number)
        self.jaxpr = jaxpr = _without_repeats(closed.jaxpr)
        self.results = jax.tree.structure(results)
        self.constants = dict(zip(jaxpr.constvars, closed.consts, strict=True))
        *self.state_in, self.number = jaxpr.invars
        self.metrics = jaxpr.outvars[len(self.state_in) :]
        changes = {old: new for old, new in zip(self.state_in, jaxpr.outvars, strict=False) if old is not new}
        self.carried = list(changes)
        self.carried_out = list(changes.values())

        numbered = self._following([self.number])
        large = (x for equation in jaxpr.eqns for x in equation.outvars if x in numbered and _size(x) > _SMALL)
        late = self._following([*self.carried, *large])
        early = numbered - late
        in_scan = {x for equation in self._needed(self.carried_out, early)[0] for x in equation.outvars} & late
        self.kept = [x for x in self._needed(self.metrics, early | in_scan)[1] if x in late]
        if sum(map(_size, self.kept)) > _SMALL:
            self.kept = [x for x in dict.fromkeys(_variables(self.metrics)) if x in late]
        self.drawn = [x for x in self._needed([*self.carried_out, *self.metrics], early)[1] if x in early]

    def evaluate(self, wanted: Sequence, given: dict) -> list[Any]:
        equations, inputs = self._needed(wanted, given)
        part = core.Jaxpr([], inputs, wanted, equations, debug_info=self.jaxpr.debug_info.with_unknown_names())
        return core.jaxpr_as_fun(core.ClosedJaxpr(part, []))(*(given[x] for x in inputs))

    def _following(self, sources: Iterable) -> set:
        """Returns these variables and all that depend on them."""
        found = set(sources)
        for equation in self.jaxpr.eqns:
            if not found.isdisjoint(_variables(equation.invars)):
                found.update(equation.outvars)
        return found

    def _needed(self, wanted: Sequence, given: Any) -> tuple[list, list]:
        """Returns the equations that lead to `wanted` from inputs and `given` variables, and those variables."""
        open_ends = dict.fromkeys(_variables(wanted))
        equations = []
        for equation in reversed(self.jaxpr.eqns):
            if any(x in open_ends and x not in given for x in equation.outvars):
                equations.append(equation)
                for made in equation.outvars:
                    open_ends.pop(made, None)
                open_ends |= dict.fromkeys(_variables(equation.invars))
        return equations[::-1], list(open_ends)


class _Packing:
    """Packs variables of 32 bits, up to the `largest` size, into one vector of bits. The others stay as they are."""

    def __init__(self, variables: Sequence, largest: int) -> None:
        self._variables = variables
        self._joined = [x for x in variables if _size(x) <= largest and x.aval.dtype in (np.float32, np.int32)]
        self._others = [x for x in variables if x not in self._joined]

    def pack(self, values: Sequence) -> tuple[Array, list[Array]]:
        value = dict(zip(self._variables, values, strict=True))
        parts = [jnp.asarray(value[x], x.aval.dtype).ravel().view(jnp.int32) for x in self._joined]
        return jnp.concatenate([jnp.zeros(0, jnp.int32), *parts]), [value[x] for x in self._others]

    def unpack(self, packed: tuple[Array, list[Array]]) -> dict:
        vector, others = packed
        parts = jax.lax.split(vector, [0, *map(_size, self._joined)])[1:]
        joined = {x: part.view(x.aval.dtype).reshape(x.aval.shape) for x, part in zip(self._joined, parts, strict=True)}
        return joined | dict(zip(self._others, others, strict=True))


def _without_repeats(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """Merges equal operations. XLA does too, but could not see that they are equal once their inputs have moved."""
    earlier: dict[Any, Any] = {}
    same: dict[Any, Any] = {}
    equations = []

    def first_of(atoms: Sequence) -> list:
        return [atom if isinstance(atom, core.Literal) else same.get(atom, atom) for atom in atoms]

    for equation in jaxpr.eqns:
        equation = equation.replace(invars=first_of(equation.invars))
        inputs = tuple(
            (x.aval, np.asarray(x.val).tobytes()) if isinstance(x, core.Literal) else x for x in equation.invars
        )
        unused = tuple(isinstance(x, core.DropVar) for x in equation.outvars)
        first = earlier.setdefault((equation.primitive, inputs, unused, *equation.params.items()), equation)
        if first is equation:
            equations.append(equation)
        else:
            same.update(zip(equation.outvars, first.outvars, strict=True))
    return jaxpr.replace(eqns=equations, outvars=first_of(jaxpr.outvars))


def _variables(atoms: Iterable) -> Iterable:
    return (atom for atom in atoms if not isinstance(atom, core.Literal))


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))
