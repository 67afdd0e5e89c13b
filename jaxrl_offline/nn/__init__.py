"""Networks, action distributions and optimiser state."""

from jaxrl_offline.nn.distributions import Categorical, Draws, Normal, TanhNormal, pick
from jaxrl_offline.nn.fast_paths import blockwise, blockwise_grad, noise
from jaxrl_offline.nn.layers import Layers, NetworkSettings, actor_layers, critic_layers
from jaxrl_offline.nn.learner import Learner, Params, polyak
from jaxrl_offline.nn.masks import Masked, legal_actions
from jaxrl_offline.nn.networks import (
    Network,
    categorical_actor,
    critics,
    deterministic_actor,
    ensemble,
    gaussian_actor,
    mlp,
    quantile_critic,
    state_value,
    tanh_gaussian_actor,
)
from jaxrl_offline.nn.precision import bfloat16_products

__all__ = [
    "Categorical",
    "Draws",
    "Layers",
    "Learner",
    "Masked",
    "Network",
    "NetworkSettings",
    "Normal",
    "Params",
    "TanhNormal",
    "actor_layers",
    "bfloat16_products",
    "blockwise",
    "blockwise_grad",
    "categorical_actor",
    "critic_layers",
    "critics",
    "deterministic_actor",
    "ensemble",
    "gaussian_actor",
    "legal_actions",
    "mlp",
    "noise",
    "pick",
    "polyak",
    "quantile_critic",
    "state_value",
    "tanh_gaussian_actor",
]
