"""IFQL matches plain float64 loops, and imitates only logged actions."""

import jax
import numpy as np
import pytest
from agent_oracles import FLOW, KNOWN, check_flow_and_critic, flowed
from oracle import SPEC, mlp, one_update, q_values

import jaxrl_offline as jo
from jaxrl_offline.agents import ifql
from jaxrl_offline.data import samplers
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_ifql():
    update = one_update(ifql, **FLOW)
    state = update.before
    check_flow_and_critic(update, *update.noise, [mlp(state.value.params, s)[0] for s in update.batch.next_observation])

    def value_loss(params):
        gaps = np.array(
            [q_values(state.target_critic, s, a).min() - mlp(params, s)[0] for _, (s, a, *_) in update.rows]
        )
        return np.mean(KNOWN * np.where(gaps < 0, 0.1, 0.9) * gaps**2)

    update.expect_gradient("value", value_loss)
    agent = ifql.make(ifql.Config(hidden=(6, 5), activation="relu", flow_steps=3, act_samples=4), SPEC)
    key, s = jax.random.key(1), update.batch.observation[0]
    candidates = [flowed(state.flow.params, s, np.float64(z)) for z in jax.random.normal(key, (4, 2))]
    best = max(candidates, key=lambda a: q_values(state.critic.params, s, a).min())
    np.testing.assert_allclose(jax.jit(agent.act)(key, state, s[None])[0], best, atol=1e-4)


@pytest.mark.slow
def test_a_chunks_filler_is_not_imitated(tmp_path):
    rng = np.random.default_rng(0)
    data = jo.Dataset.from_arrays(np.zeros(2000), np.full((2000, 1), 0.5), np.ones(2000), rng.random(2000) < 0.2)
    bounds = {"action_low": (-1,), "action_high": (1,)}
    chunk = samplers.chunks(jax.random.key(0), Problem.create(data, Options(**bounds)).replay, 500, 5, 0.9)
    np.testing.assert_array_equal(chunk.action_weight, chunk.action == 0.5)
    config = {"hidden": (32, 32), "chunk": 5, "actor_lr": 0.01, "act_samples": 1}
    jo.train("ifql", data, tmp_path, config, steps=600, **bounds)
    policy = jo.load_policy(tmp_path)
    memory = policy.start(100)
    for _ in range(5):
        action, memory = policy.step(memory, np.zeros((100, 1)))
        assert np.mean(np.abs(action - 0.5) > 0.25) < 0.05
        memory = policy.observe(memory, action, np.ones(100))
