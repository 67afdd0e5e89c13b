"""The make-up of a network's hidden layers, and the group of settings through which every agent offers it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from flax import struct

from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.modules import Module
from jaxrl_offline.settings import flag, real, static

Activation = Literal["relu", "gelu", "silu", "elu", "mish", "tanh"]
Init = Literal["uniform", "torch", "rlkit", "orthogonal", "lecun", "xavier"]


@dataclasses.dataclass(frozen=True)
class Layers:
    """A description of hidden layers. Wherever a network takes `hidden`, it takes one of these or just the widths."""

    widths: Sequence[int]
    activation: Activation = "relu"
    layer_norm: bool = False
    dropout: Any = None
    """The share of units to drop, which may be traced. It applies only to calls that pass a `key`."""
    init: Init = "uniform"
    output_gain: float | None = None
    """If set, the output layer starts orthogonal with this gain and no bias, whatever `init` says."""
    output_limit: float | None = None
    """If set, the output layer starts uniform within this and with no bias, overriding `init` and `output_gain`."""
    residual: bool = False
    """Whether each hidden layer after the first adds its input to its output (He et al. 2016)."""
    module: Module | None = None
    """If set, this Flax module takes the place of all the layers."""
    output_scale: float = 1.0
    """Multiplies the output layer's first weights, unless `output_gain` or `output_limit` sets them."""

    def __post_init__(self) -> None:
        if self.residual and (len(self.widths) < 2 or len(set(self.widths)) > 1):
            raise InputError(f"A residual network needs two or more hidden layers of one width, not {self.widths}")

    @classmethod
    def of(cls, hidden: "Hidden", layer_norm: bool = False) -> "Layers":
        layers = hidden if isinstance(hidden, Layers) else cls(tuple(hidden))
        return dataclasses.replace(layers, layer_norm=layers.layer_norm or layer_norm)


Hidden = Sequence[int] | Layers


@struct.dataclass(kw_only=True)
class NetworkSettings:
    """A base for a `Config` with a field `hidden`. `actor_layers` and `critic_layers` read it."""

    actor_hidden: tuple[int, ...] | None = static(None, at_least=1)
    """Widths of the policy's hidden layers. Unset: --hidden."""
    critic_hidden: tuple[int, ...] | None = static(None, at_least=1)
    """Widths of the hidden layers of the critics and value functions. Unset: --hidden."""
    activation: Activation = static("relu")
    """The activation function after each hidden layer."""
    weight_init: Init = static("uniform")
    """uniform is within 1/sqrt(fan-in) and rlkit within 1/sqrt(fan-out), both with outputs near zero. torch is
    PyTorch's default, and lecun is Flax's."""
    actor_weight_init: Init | None = static(None)
    """Weight initialisation of the policy alone. Unset: --weight-init."""
    output_gain: float | None = static(None, above=0)
    """Output layers start orthogonal, with this gain. Unset: as --weight-init has them."""
    actor_output_limit: float | None = static(None, above=0)
    """The policy's output layer starts uniform within this. Unset: as the settings above have it."""
    actor_layer_norm: bool = static(False)
    """Normalise the policy's hidden layers."""
    dropout: float | None = real(None, at_least=0, below=1)
    """Share of a network's hidden units that are dropped in its own loss."""
    actor_dropout: float | None = real(None, at_least=0, below=1)
    """Dropout of the policy alone. Unset: --dropout."""
    layer_norm: bool = static(False)
    """Normalise the hidden layers of the critics and value functions."""
    residual: bool = static(False)
    """Each hidden layer after the first adds its input to its output. The layers must have one width."""
    actor_residual: bool | None = static(None)
    """The same for the policy alone. Unset: --residual."""


def actor_layers(config: Any) -> Layers:
    """Returns the policy's layers, from a config with `NetworkSettings`."""
    dropout = config.dropout if config.actor_dropout is None else config.actor_dropout
    widths = config.actor_hidden or config.hidden
    init = config.actor_weight_init or config.weight_init
    output = config.output_gain, config.actor_output_limit
    residual = config.residual if config.actor_residual is None else config.actor_residual
    return Layers(widths, config.activation, config.actor_layer_norm, dropout, init, *output, residual)


def critic_layers(config: Any) -> Layers:
    """Returns the layers of critics and value functions, from a config with `NetworkSettings`."""
    widths = config.critic_hidden or config.hidden
    hidden = widths, config.activation, config.layer_norm, config.dropout
    return Layers(*hidden, config.weight_init, config.output_gain, residual=config.residual)


def only_layers(config: Any, role: Literal["actor", "critic"]) -> Layers:
    """Returns the layers of an agent with one kind of network. A setting for the other kind is refused."""
    instead = {
        "actor": {"critic_hidden": "hidden", "layer_norm": "actor_layer_norm"},
        "critic": {f"actor_{name}": name for name in ("hidden", "layer_norm", "dropout", "weight_init", "residual")}
        | {"actor_output_limit": "output_gain"},
    }
    for unused, used in instead[role].items():
        value = getattr(config, unused)
        if value is not None and value is not False:
            raise InputError(f"This agent's only network is its {role}, so use {flag(used)} and not {flag(unused)}")
    return actor_layers(config) if role == "actor" else critic_layers(config)
