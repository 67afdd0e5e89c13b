"""The parts of a stock agent that flags or a researcher's file can change: networks, optimisers and loss terms."""

import dataclasses
import functools
import types
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

import chex
import jax
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Batch, Metrics, Replay, Spec
from jaxrl_offline.data import samplers
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn import optimizers
from jaxrl_offline.nn.layers import only_layers
from jaxrl_offline.nn.learner import ADAM, Optimizer, at_rate
from jaxrl_offline.nn.modules import Module
from jaxrl_offline.settings import real, resolve, share_of_run, static


@struct.dataclass(kw_only=True)
class OptimizerSettings:
    weight_decay: float | None = real(None, at_least=0)
    """Decay of all the networks' parameters, as in AdamW."""
    max_gradient_norm: float | None = real(None, above=0)
    """Each network's gradient is clipped to this norm. The critics count as one network."""
    lr_schedule: optimizers.Decay | None = static(None)
    """How all the networks' learning rates fall to zero. It replaces any --decay-steps."""
    lr_decay_steps: int | None = share_of_run(1.0, needs="lr_schedule")
    """The step at which --lr-schedule reaches zero. Unset: the run's last."""


@struct.dataclass(kw_only=True)
class Settings(OptimizerSettings, nn.NetworkSettings):
    lr_warmup_steps: int = static(0, at_least=0)
    """First steps, over which all the networks' learning rates rise from zero."""


@struct.dataclass(kw_only=True)
class BackupSettings(Settings):
    """A base for a `Config` with `batch_size` and `discount`, whose critics learn from Bellman backups."""

    n_step: int = static(1, at_least=1, at_most=1000)
    """Logged rewards in each backup, before it bootstraps. It is not corrected for the logging policy."""


def transitions(config: Any, key: Array, replay: Replay) -> Batch:
    """Draws the batch of a config with `BackupSettings`."""
    if config.n_step == 1:
        return replay.sample(key, config.batch_size)
    return samplers.n_step(key, replay, config.batch_size, config.n_step, config.discount)


class Changes(TypedDict, total=False):
    """The keywords of a stock agent's `make`. Each maps the names of its networks to what they should use."""

    networks: Mapping[str, Module]
    optimizers: Mapping[str, Callable[[Any], Optimizer]]
    """learning rate -> an optax optimiser"""
    losses: Mapping[str, Callable[[Array, Any, Any], Any]]
    """(key, the networks with their parameters, batch) -> a term to add to the loss, alone or with its metrics"""


class Bound(NamedTuple):
    """A network with its parameters."""

    network: Callable
    params: nn.Params

    def __call__(self, *inputs: Any) -> Any:
        return self.network(self.params, *inputs)


class Parts:
    """Gives an agent its layers, and then the `Learners` of the networks that it has made from them."""

    def __init__(self, config: Any, spec: Spec, changes: Changes) -> None:
        _require_known(changes, Changes.__annotations__, "make() has no keyword")
        self._config = resolve(config, spec.steps)
        self._changes = changes
        self._replaceable: list[str] = []
        self.sampler = functools.partial(transitions, config)

    def module(self, name: str) -> Module | None:
        self._replaceable.append(name)
        return self._changes.get("networks", {}).get(name)

    def layers(self, name: str, stock: nn.Layers) -> nn.Layers:
        return dataclasses.replace(stock, module=self.module(name))

    def actor_layers(self, name: str = "actor") -> nn.Layers:
        return self.layers(name, nn.actor_layers(self._config))

    def critic_layers(self, name: str = "critic") -> nn.Layers:
        return self.layers(name, nn.critic_layers(self._config))

    def only_layers(self, name: Literal["actor", "critic"]) -> nn.Layers:
        return self.layers(name, only_layers(self._config, name))

    def learners(
        self, networks: Mapping[str, Any], rule: Optimizer = ADAM, paces: Mapping[str, float] | None = None
    ) -> "Learners":
        """`networks` has the names of the state's fields. A pace is a network's steps for each step of the run."""
        changes = self._changes
        _require_known(changes.get("networks", {}), self._replaceable, "In networks, this agent has no")
        _require_known(changes.get("optimizers", {}), networks, "In optimizers, this agent has no")
        _require_known(changes.get("losses", {}), networks, "In losses, this agent has no")
        for name, own in changes.get("optimizers", {}).items():
            if not callable(own):  # a finished optimiser would ignore the flags, and a sweep over them
                raise InputError(
                    f"The optimiser of the {name} must be a function of the learning rate, as optax.sgd is"
                )
        return Learners(self._config, changes, networks, rule, paces or {})


@dataclasses.dataclass(frozen=True)
class Learners:
    config: Any
    changes: Changes
    networks: Mapping[str, Any]
    rule: Optimizer
    paces: Mapping[str, float]

    def __post_init__(self) -> None:
        if self.config.lr_schedule and self.config.lr_decay_steps <= self._warmup_steps:
            raise InputError("--lr-schedule needs --lr-decay-steps, or else --steps, to exceed --lr-warmup-steps")
        if self.config.lr_decay_steps is not None and not self.config.lr_schedule:
            raise InputError("--lr-decay-steps needs an --lr-schedule")

    @property
    def _warmup_steps(self) -> int:
        return getattr(self.config, "lr_warmup_steps", 0)

    def create(self, name: str, params: nn.Params) -> nn.Learner:
        return nn.Learner.create(params, self.optimizer(name, 0.0))

    def at(self, key: Array, state: Any, batch: Any) -> "Step":
        return Step(self, key, state, batch)

    def optimizer(self, name: str, lr: ArrayLike) -> Optimizer:
        config = self.config

        def schedule(steps: Array) -> Array:
            step = steps / self.paces.get(name, 1)
            return optimizers.rate_factor(step, self._warmup_steps, config.lr_schedule, config.lr_decay_steps)

        own = self.changes.get("optimizers", {}).get(name, functools.partial(at_rate, self.rule))
        scheduled = schedule if config.lr_schedule or self._warmup_steps else None
        return optimizers.regularized(own, lr, config.max_gradient_norm, config.weight_decay, scheduled)


class Step(NamedTuple):
    """Takes the gradient steps of one update, each from the learner of that name in `state`."""

    learners: Learners
    key: Array
    state: Any
    batch: Any

    def minimize(self, name: str, loss: Callable[[nn.Params], tuple[Array, Any]], lr: ArrayLike) -> tuple[Any, Any]:
        """As `Learner.minimize`. The loss returns its metrics, alone or first in a tuple."""

        def whole(params: nn.Params) -> tuple[Array, Any]:
            (value, aux), (extra, metrics) = loss(params), self._extra_loss(name, params)
            return value + extra, aux | metrics if isinstance(aux, dict) else (aux[0] | metrics, *aux[1:])

        has_extra = name in self.learners.changes.get("losses", {})
        return getattr(self.state, name).minimize(whole if has_extra else loss, self.learners.optimizer(name, lr))

    def descend(self, name: str, grads: nn.Params, metrics: Metrics, lr: ArrayLike) -> tuple[nn.Learner, Metrics]:
        """Does the same for a loss whose gradient the agent has taken in a faster way."""
        learner = getattr(self.state, name)
        if name in self.learners.changes.get("losses", {}):
            extra, its_metrics = jax.grad(functools.partial(self._extra_loss, name), has_aux=True)(learner.params)
            grads = optax.tree.add(grads, extra)
            metrics = metrics | its_metrics
        return learner.descend(grads, self.learners.optimizer(name, lr)), metrics

    def _extra_loss(self, name: str, params: nn.Params) -> tuple[Array, Metrics]:
        bound = {}
        for own, network in self.learners.networks.items():
            bound[own] = Bound(network, params if own == name else getattr(self.state, own).params)
            if hasattr(self.state, target := f"target_{own}"):
                bound[target] = Bound(network, getattr(self.state, target))
        key = jax.random.fold_in(self.key, zlib.crc32(name.encode()))
        found = self.learners.changes["losses"][name](key, types.SimpleNamespace(**bound), self.batch)
        value, metrics = found if isinstance(found, tuple) else (found, {})
        chex.assert_rank(value, 0, custom_message=f"The extra loss of the {name} must be one number")
        return value, {f"{name}/extra_loss": value} | {f"{name}/extra/{own}": x for own, x in metrics.items()}


def _require_known(given: Collection[str], known: Collection[str], lack: str) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"{lack} {unknown[0]!r}. It has {', '.join(known)}")
