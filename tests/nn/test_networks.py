"""Networks, distributions and optimisers follow their settings."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest

import jaxrl_offline as jo
from jaxrl_offline import nn
from jaxrl_offline.agents import Spec, bc, cql, registry
from jaxrl_offline.nn.learner import at_rate
from jaxrl_offline.settings import resolve

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_squashed_density_integrates_to_one_and_is_finite_on_the_bounds():
    policy = nn.TanhNormal(nn.Normal(jnp.array([0.4]), jnp.array([-0.5])))
    grid = np.linspace(-1, 1, 20_001)
    log_density = policy.log_prob(grid[:, None])
    assert np.isfinite(log_density).all()
    assert np.trapezoid(np.exp(log_density), grid) == pytest.approx(1, abs=1e-4)


def test_ensemble_members_start_differently():
    kernels = nn.critics(3, 1, (4,), count=5).init(jax.random.key(0))["kernel_0"]
    assert len(np.unique(kernels.reshape(5, -1), axis=0)) == 5


KEY = jax.random.key(0)


def bowl(params):
    return jnp.sum(params**2) / 2, None


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optax.adam(0.1), [2.9, -3.9]),
        (at_rate(optax.scale_by_adam(), 0.1), [2.9, -3.9]),
        (optax.sgd(0.1), [2.7, -3.6]),
        (optax.adamw(0.1, weight_decay=0.5), [2.75, -3.7]),
        (optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(1.0)), [2.4, -3.2]),
    ],
)
def test_any_optimiser_descends(optimizer, expected):
    learner, _ = nn.Learner.create(jnp.array([3.0, -4.0]), optimizer).minimize(bowl, optimizer)
    np.testing.assert_allclose(learner.params, expected, rtol=1e-4)


def test_the_activation_and_layer_norm_are_those_named():
    network = nn.mlp((3,), nn.Layers((5,), "tanh"), 1)
    params = network.init(KEY)
    x = np.array([1.0, -2.0, 0.5])
    expected = np.tanh(x @ params["kernel_0"] + params["bias_0"]) @ params["kernel_out"] + params["bias_out"]
    np.testing.assert_allclose(network(params, x), expected, rtol=1e-4)

    critics = nn.critics(3, 4, (5,), count=1, discrete=True, layer_norm=True)
    params = critics.init(KEY)
    assert "norm_0" in params
    np.testing.assert_allclose(critics(params, x)[0], oracle.mlp(oracle.members(params)[0], x), rtol=1e-3)


def test_dropout_needs_a_key_and_keeps_the_mean():
    network = nn.mlp((3,), nn.Layers((16,), dropout=0.5, init="torch"), 1)
    params = network.init(KEY)
    rows = np.ones((20_000, 3))
    dropped = np.array(network(params, rows, key=KEY))
    assert dropped.mean() == pytest.approx(float(network(params, rows[0])[0]), abs=float(4 * dropped.std() / 140))
    assert np.ptp(network(params, rows)) < 1e-6 < 0.05 < dropped.std()


def test_an_orthogonal_start():
    kernel = nn.mlp((8,), nn.Layers((8,), init="orthogonal"), 1).init(KEY)["kernel_0"]
    np.testing.assert_allclose(kernel.T @ kernel, 2 * np.eye(8), atol=1e-5)


def test_the_actor_can_start_apart_from_the_critics_and_outputs_can_start_small():
    config = cql.Config(hidden=(8,), weight_init="orthogonal", actor_weight_init="torch", output_gain=0.01)
    state = cql.make(config, oracle.SPEC).init(KEY)
    critic = oracle.members(state.critic.params)[0]
    assert np.linalg.norm(critic["kernel_out"]) == pytest.approx(0.01, rel=1e-4)
    assert np.abs(state.actor.params["kernel_0"]).max() <= oracle.SPEC.observation_size**-0.5
    assert np.any(state.actor.params["bias_0"]) and not np.any(critic["bias_0"])


@pytest.mark.parametrize("name", sorted(registry.FOR_EPISODES.keys() - {"bc", "dt"}))
def test_actors_and_critics_have_sizes_of_their_own(name):
    agent = registry.FOR_EPISODES[name]
    config = resolve(agent.Config(actor_hidden=(7,), critic_hidden=(11,), layer_norm=True, actor_layer_norm=False), 10)
    state = jax.eval_shape(agent.make(config, oracle.SPEC).init, KEY)
    critic = state.critic if hasattr(state, "critic") else state.value
    actor = state.actor if hasattr(state, "actor") else state.flow
    assert 7 in {x.shape[-1] for x in jax.tree.leaves(actor.params)} - {11}
    assert critic.params.get("network", critic.params)["norm_0"]["scale"].shape[-1] == 11
    assert "norm" not in str(jax.tree.structure(actor.params))


def test_a_setting_for_a_network_that_an_agent_lacks_is_refused():
    with pytest.raises(jo.InputError, match="--actor-layer-norm"):
        bc.make(bc.Config(layer_norm=True), oracle.SPEC)
    with pytest.raises(jo.InputError, match="only network is its critic"):
        cql.make(resolve(cql.Config(actor_hidden=(3,)), 10), Spec(3, 2, discrete=True))
