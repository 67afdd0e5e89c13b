"""Decision Transformer matches a plain float64 loop, and follows its target return."""

import jax
import numpy as np
import pytest
from oracle import ROWS, SPEC, one_update
from scipy.special import softmax

import jaxrl_offline as jo
from jaxrl_offline.agents import dt
from jaxrl_offline.data import samplers


def transformed(params, to_go, observations, actions, times):
    """Each step's action, with two heads, a token at a time."""

    def linear(own, x):
        return x @ own["kernel"] + own["bias"]

    def norm(own, x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * own["scale"] + own["bias"]

    body, tokens = params["body"], []
    for g, s, a, t in zip(to_go, observations, actions, times, strict=True):
        inputs = {"to_go": np.array([0.5 * g]), "observation": s, "action": a}
        tokens += [norm(body["norm_in"], linear(params[name], x) + params["time"][t]) for name, x in inputs.items()]
    for block in body["block_0"], body["block_1"]:
        normed = [norm(block["norm_attention"], x) for x in tokens]
        query, key, value = (
            np.array([linear(block[x], y).reshape(2, 3) for y in normed]) for x in ("query", "key", "value")
        )
        for i in range(len(tokens)):
            heads = [softmax(key[: i + 1, h] @ query[i, h] / 3**0.5) @ value[: i + 1, h] for h in range(2)]
            x = tokens[i] + linear(block["mix"], np.concatenate(heads))
            up = linear(block["up"], norm(block["norm_forward"], x))
            gelu = 0.5 * up * (1 + np.tanh((2 / np.pi) ** 0.5 * (up + 0.044715 * up**3)))
            tokens[i] = x + linear(block["down"], gelu)
    return np.array([np.tanh(linear(params["out"], norm(body["norm_out"], x))) for x in tokens[1::3]])


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_decision_transformer_learns_and_acts():
    places, valid = np.array([[0, 1, 2], [3, 4, 4]]), np.array([[1, 1, 1], [1, 1, 0]], bool)
    settings = {"heads": 2, "context": 3, "dropout": None, "return_scale": 0.5, "target_return": 2.0}

    def windows(batch):
        return samplers.Window(jax.tree.map(lambda x: x[places], batch), valid, places + 7)

    update = one_update(dt, drawn=windows, max_gradient_norm=0.01, **settings)
    state, batch = update.before, update.batch

    def loss(params):
        steps = [(state.returns[batch.row[x]], batch.observation[x], batch.action[x], x + 7) for x in places]
        return np.mean(valid[..., None] * np.array([transformed(params, *x) - x[2] for x in steps]) ** 2)

    update.expect("actor/loss", loss(state.actor.params))
    assert np.sqrt(sum(np.sum(x**2) for x in jax.tree.leaves(update.gradient("actor")))) == pytest.approx(0.01, 1e-3)
    one_update(dt, drawn=windows, max_gradient_norm=1e9, **settings).expect_gradient("actor", loss)

    memory = dt.make(dt.Config(hidden=(6, 5), **settings), SPEC).memory
    held, to_go = memory.start(state), 2 - np.append(0, batch.reward.cumsum())
    for t in range(ROWS):
        action, held = jax.jit(memory.act)(None, state, held, batch.observation[t])
        seen = np.arange(max(0, t - 2), t + 1)
        expected = transformed(state.actor.params, to_go[seen], batch.observation[seen], batch.action[seen], seen)
        np.testing.assert_allclose(action, expected[-1], atol=1e-4)
        held = jax.jit(memory.observe)(state, held, batch.action[t], batch.reward[t])


@pytest.mark.slow
def test_dt_sees_a_score_on_the_last_row(tmp_path):
    action = np.repeat(np.random.default_rng(0).choice([-0.8, 0.8], 200), 5)
    step = np.arange(1000) % 5
    data = jo.Dataset.from_arrays(1.0 * step, action[:, None], action * (step == 4), step < 0, step == 4)
    jo.train("dt", data, tmp_path, {"hidden": (16,), "context": 5, "actor_lr": 0.01, "dropout": 0.0}, steps=200)
    for target in -0.8, 0.8:
        policy = jo.load_policy(tmp_path).with_settings(target_return=target)
        assert policy.step(policy.start(), np.zeros(1))[0] == pytest.approx(target, abs=0.1)
