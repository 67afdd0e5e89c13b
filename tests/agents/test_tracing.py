"""Every agent and static branch, traced as the loop traces it, and with no random key used twice."""

import collections
import functools
import itertools
import typing

import jax
import numpy as np
import pytest
from jax.extend import core

import jaxrl_offline as jo
from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.agents.interface import with_discount_of
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training import loop
from jaxrl_offline.training.problem import Problem

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

DISCRETE = "bc", "cql", "awr", "awac", "ensemble", "brac", "optidice"
SHARED = {"activation", "weight_init", "actor_layer_norm", "layer_norm", "residual"}
FURTHER = {
    "brac": [{"adaptive": True, "alpha": 0.5}, {"divergence": "kl", "estimator": "dual", "adaptive": True}],
    "cql": [{"gradient_samples": 1}, {"warmup_steps": 3}, {"gradient_samples": 1, "calibrate": True}],
    "fql": [{"chunk": 3}],
    "ifql": [{"chunk": 3}],
    "mobile": [{"entropy_weight": 0.2}],
    "iql": [{"decay_steps": 0}],
    "td3bc": [{"policy_delay": 1}],
    "rebrac": [{"policy_delay": 1}],
}


def branches(name):
    """Each other value of each choice and switch, one at a time."""
    config = registry.FOR_EPISODES[name].Config
    found = [{}, {"lr_schedule": "cosine", "weight_decay": 0.1, "max_gradient_norm": 1.0}, *FURTHER.get(name, [])]
    for field, kind in typing.get_type_hints(config).items():
        choices = [False, True] if kind is bool else typing.get_args(kind) * (typing.get_origin(kind) is typing.Literal)
        found += [{field: x} for x in choices if x != getattr(config(), field) and field not in SHARED]
    # MOPO takes MBPO's model only with the paper's penalty.
    return [x | {"uncertainty": "deviation"} if (name, x) == ("mopo", {"model": "mbpo"}) else x for x in found]


@functools.cache
def problem(discrete, rows=60):
    rng = np.random.default_rng(0)
    action = rng.integers(3, size=rows) if discrete else rng.uniform(-1, 1, (rows, 2))
    data = jo.Dataset.from_arrays(rng.normal(size=(rows, 3)), action, rng.random(rows), np.arange(rows) % 10 == 9)
    return Problem.create(data, Options(steps=10), announce=False)


def program(name, discrete, changes, rows=60):
    """One run's start, refresh and step, with its real settings traced."""
    agent = registry.FOR_EPISODES[name]
    own = problem(discrete, rows)
    config = settings.resolve(agent.Config(hidden=(4,), batch_size=4, **changes), 10)
    refreshes = agent.make(config, own.spec).refresh is not None
    steps = loop.Loop(agent.make, own.spec)

    def run(config, replay):
        carry = steps._start(config, 0, replay)
        carry = steps._refresh(config, carry, True, replay) if refreshes else carry
        return steps._advance(config, 0, carry, True, replay, (0, 1), length=1)

    return run, jax.tree.map(lambda x: x[0], loop.stack([config])), own.replay


def expected_refusal(name, discrete, changes):
    """The words with which a branch that has no meaning for this kind of action is refused."""
    divergence = changes.get("divergence", "kl")
    if name == "brac" and discrete and (divergence == "mmd" or "wasserstein" in divergence):
        return "discrete actions have no distance"
    if name == "brac" and divergence == "support" and not discrete:
        return "needs discrete actions"
    if name == "brac" and changes.get("estimator") == ("sampled" if discrete else "exact"):
        return "has no .* estimate"
    is_continuous_only = any("edac" in x for x in changes) or (name == "cql" and changes.get("scale_rewards"))
    return "needs continuous actions" if discrete and is_continuous_only else None


@pytest.mark.parametrize("name", registry.FOR_EPISODES)
def test_every_static_branch_traces(name):
    for changes in branches(name):
        for discrete in [False, True][: 1 + (name in DISCRETE)]:
            if refusal := expected_refusal(name, discrete, changes):
                with pytest.raises(jo.InputError, match=refusal):
                    program(name, discrete, changes)
            else:
                carry, _ = jax.eval_shape(*program(name, discrete, changes))
                assert carry.metric_sums, changes


def reused_keys(jaxpr, uses=None, names=None):
    """Follows keys through a program by how they were derived, and counts the draws and splits that each feeds.

    A loop's body is followed twice, so a key that it closes over and draws from counts twice.
    """
    uses = collections.Counter() if uses is None else uses
    names = dict(names or {})

    def name_of(atom):
        return repr(atom.val) if isinstance(atom, core.Literal) else names.setdefault(atom, object())

    for equation in jaxpr.eqns:
        kind = equation.primitive.name
        inputs = tuple(map(name_of, equation.invars))
        if kind in ("random_bits", "random_split"):
            uses[inputs[0]] += 1
        inner = list(core.jaxprs_in_params(equation.params))
        if kind == "scan":
            closed = dict(zip(inner[0].invars[: equation.params["num_consts"]], inputs, strict=False))
            for _ in range(min(2, equation.params["length"])):
                reused_keys(inner[0], uses, closed)
        elif kind == "while":
            inner = [equation.params["body_jaxpr"].jaxpr]
            reused_keys(inner[0], uses)
        elif kind == "cond":
            each = [reused_keys(x, None, zip(x.invars, inputs[1:], strict=True)) for x in inner]
            uses.update(functools.reduce(collections.Counter.__or__, each))
        else:
            for body in inner:
                reused_keys(body, uses, zip(body.invars, inputs, strict=False))
        for i, output in enumerate(equation.outvars):
            is_key = jax.dtypes.issubdtype(getattr(output.aval, "dtype", float), jax.dtypes.prng_key)
            names[output] = (kind, str(equation.params), inputs, i) if is_key and not inner else object()
    return uses


def most_uses(function, *arguments):
    return max(reused_keys(jax.make_jaxpr(function)(*arguments).jaxpr).values(), default=0)


def test_the_check_sees_a_key_used_twice():
    def twice(key):
        return jax.random.normal(jax.random.split(key)[0]) + jax.random.uniform(key)

    def in_each_block(key):
        return jax.lax.map(lambda x: x + jax.random.normal(key), np.ones(3))

    def fresh(key):
        return sum(jax.random.normal(own) for own in jax.random.split(key))

    assert [most_uses(f, jax.random.key(0)) for f in (twice, in_each_block, fresh)] == [2, 2, 1]


@pytest.mark.parametrize(("name", "discrete"), [*itertools.product(registry.FOR_EPISODES, [False]), ("ensemble", True)])
def test_no_key_is_used_twice(name, discrete):
    own = problem(discrete, 5000)  # enough rows for a refresh to take them in blocks
    changes = {"actor_dropout": 0.1} if name == "bc" else {"dropout": 0.1}
    definition = registry.FOR_EPISODES[name]
    config = settings.resolve(definition.Config(hidden=(4,), **changes), 10)
    agent = definition.make(config, own.spec)
    key = jax.random.key(0)
    state = jax.eval_shape(agent.init, key)
    batch = jax.eval_shape(lambda: agent.sample(key, own.replay, config))
    assert most_uses(agent.init, key) == most_uses(agent.update, key, state, batch) == 1
    if agent.refresh:
        assert most_uses(agent.refresh, state, with_discount_of(config, own.replay)) <= 1
