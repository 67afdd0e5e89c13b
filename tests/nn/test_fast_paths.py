"""Each fast path equals the plain one, gradients included, and each approximation is the one that it claims to be."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from comparing import assert_close
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline import nn
from jaxrl_offline.agents import Batch, cql
from jaxrl_offline.nn import critic_gradients, fast_paths, precision

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


@pytest.fixture(params=["cpu", "accelerator"])
def on_cpu(request, monkeypatch):
    monkeypatch.setattr(fast_paths, "_on_cpu", lambda: request.param == "cpu")
    return request.param == "cpu"


def normal_like(tree, seed=0, scale=0.4):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(rng.normal(0, scale, x.shape)), tree)


@pytest.mark.parametrize(("observation_size", "count"), [(3, 2), (70, 2), (3, 1), (70, 6)])
def test_critics_equal_one_plain_network_for_each_member_and_action(on_cpu, observation_size, count):
    critics = nn.critics(observation_size, 2, (8, 7), count)
    shapes = jax.eval_shape(critics.init, jax.random.key(0)), np.empty((5, 1, observation_size)), np.empty((5, 4, 2))
    arguments, slope = normal_like(shapes), normal_like(np.empty((count, 5, 4)), seed=1)

    def plain(params, observation, action):
        x = jnp.concatenate([jnp.repeat(observation, 4, axis=1), action], axis=-1)
        x = jnp.stack([x] * count)
        for layer in "0", "1", "out":
            x = jnp.einsum("mbai,mio->mbao", x, params[f"kernel_{layer}"]) + params[f"bias_{layer}"][:, None, None]
            x = x[..., 0] if layer == "out" else jnp.maximum(x, 0)
        return x

    def value_and_gradients(function):
        value, backward = jax.vjp(function, *arguments)
        return value, backward(slope)

    assert_close(*(jax.jit(value_and_gradients, static_argnums=0)(f) for f in (critics.apply, plain)))


@pytest.mark.parametrize("draw", [jax.random.normal, jax.random.uniform])
def test_noise_is_the_plain_draw_also_in_a_stack(draw):
    keys = jax.random.split(jax.random.key(0), 2)
    stacked = jax.vmap(lambda key: nn.noise(draw, key, (3, 5, 2)))(keys)
    assert_close(stacked, jnp.stack([draw(key, (3, 5, 2)) for key in keys]), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("rows", "block"), [(48, 16), (47, 47)])
def test_blocks_give_the_whole_batchs_values_and_gradient(on_cpu, rows, block):
    network = nn.mlp((3,), (8,), 1)
    params, batch, sizes = network.init(jax.random.key(0)), normal_like(np.empty((rows, 3))), []

    def loss(params, block):
        sizes.append(len(block))
        value = jnp.mean((network(params, block) - block[:, :1]) ** 2)
        return value, {"loss": value}

    blockwise = nn.blockwise_grad(loss, params, batch, rows_per_example=64)
    assert sizes == [block if on_cpu else rows]
    assert_close(blockwise, jax.grad(loss, has_aux=True)(params, batch), atol=1e-7)
    assert_close(nn.blockwise(lambda x: network(params, x), batch, 64), network(params, batch), atol=1e-7)


@pytest.mark.parametrize("in_float32", [False, True])
def test_a_bfloat16_product_rounds_its_factors_and_nothing_else(in_float32, monkeypatch):
    monkeypatch.setattr(precision.machine, "lacks_bfloat16", lambda: in_float32)
    x, kernel, slope = normal_like([np.empty((6, 40)), np.empty((40, 5)), np.empty((6, 5))])
    with nn.bfloat16_products():
        value, backward = jax.vjp(precision.hidden_product, x, kernel)
    found = value, *backward(slope)
    assert not np.allclose(value, precision.hidden_product(x, kernel), rtol=1e-4)
    x, kernel, slope = (np.float64(a.astype(jnp.bfloat16)) for a in (x, kernel, slope))
    assert_close(found, (x @ kernel, slope @ kernel.T, x.T @ slope), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_a_bfloat16_run_follows_the_exact_one_and_is_kept_apart_from_it(cli, data_file, tmp_path):
    command = "train", "cql", "--data", data_file, "--hidden", 16, 16, "--steps", 20, "--seeds", 0, 1, "--stack", 2
    cli(*command, "--out", tmp_path / "exact")
    cli(*command, "--out", tmp_path / "rounded", "--bfloat16")
    exact, rounded = (jo.training.RunFolder(tmp_path / name / "seed-1") for name in ("exact", "rounded"))
    assert exact.metrics() != rounded.metrics()
    assert_close(rounded.metrics(), exact.metrics(), rtol=1e-2, atol=1e-4)
    assert {x.dtype.name for x in np.load(rounded.policy_file).values()} <= {"float32", "int32"}
    assert "--bfloat16 was True, now False" in cli.error(*command, "--out", tmp_path / "rounded")
    assert len(cli.json("table", tmp_path / "exact", tmp_path / "rounded")["rows"]) == 2


@given(st.integers(0, 10_000), st.sampled_from([1, 2, 5]), st.sampled_from([0.1, 1.0, 3.0]))
def test_drawn_actions_stand_for_each_critics_own_weights(seed, count, spread):
    logits, values = normal_like([np.empty((2, 1, 7)), np.empty(7)], seed, scale=1)
    weights, offsets = np.asarray(jax.nn.softmax(spread * logits)), (np.arange(20_000) + 0.5) / 20_000
    drawn, factors = critic_gradients.draw_by_weight(np.repeat(weights, len(offsets), axis=1), offsets, count)
    mean = np.sum(factors * values[drawn], axis=-1).mean(axis=-1)
    np.testing.assert_allclose(mean, weights[:, 0] @ values, atol=2e-3)


@pytest.mark.parametrize("settings", [{}, {"importance_sampling": False, "temperature": 0.5, "penalty": "c0"}])
def test_the_sampled_gradient_has_the_exact_ones_mean_for_each_critic(settings):
    config = cql.Config(hidden=(6, 5), action_samples=3, **settings)
    state = cql.make(config, oracle.SPEC).init(jax.random.key(0))
    # Critics that disagree, so that drawing by their mean weights needs its correction.
    state = state._replace(critic=nn.Learner.create(normal_like(state.critic.params, scale=0.8)))
    observation, action, following = normal_like([np.empty((5, 3)), np.empty((5, 2)), np.empty((5, 3))], seed=1)
    batch = Batch(
        observation, action, np.ones(5), following, np.zeros(5), discount=np.full(5, config.discount), weight=np.ones(5)
    )

    def gradients_and_metrics(samples, draws):
        update = cql.make(config.replace(gradient_samples=samples), oracle.SPEC).update
        after, metrics = jax.jit(jax.vmap(lambda key: update(key, state, batch)))(
            jax.random.split(jax.random.key(0), draws)
        )
        first_moments = [x.reshape(draws, 2, -1) for x in jax.tree.leaves(after.critic.optimizer.mu)]
        return np.concatenate(first_moments, axis=-1, dtype=float), jax.tree.map(lambda x: x[0], metrics)

    def same_proposals(draw, key, shape):
        return draw(jax.random.key(shape[0]), shape)

    with oracle.noise_from(same_proposals):
        ([exact], exact_metrics), (sampled, metrics) = gradients_and_metrics(0, 1), gradients_and_metrics(2, 20_000)
    error = sampled.std(axis=0) / np.sqrt(len(sampled))
    assert np.all(np.abs(sampled.mean(axis=0) - exact) <= 5 * error + 1e-5)
    assert np.all(error.max(axis=-1) > 0) and np.all(error.max(axis=-1) < 0.005 * np.abs(exact).max(axis=-1))
    assert_close(metrics, exact_metrics)
