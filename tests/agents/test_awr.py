"""AWR's losses and advantages match plain float64 loops."""

from unittest import mock

import jax
import numpy as np
import oracle
import pytest
from oracle import forward_view, mlp, one_update
from scipy.stats import norm

import jaxrl_offline as jo
from jaxrl_offline.agents import Replay, Spec, awr
from jaxrl_offline.data.scaling import Scaler

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_awr():
    far_out = np.float32(np.random.default_rng(5).normal(0, 6, (5, 3)))
    update = one_update(awr, batch={"observation": far_out}, temperature=0.1, discount=0.9)
    state, row = update.before, update.batch.row

    def actor_loss(params):
        terms = []
        for i, (s, a, *_) in update.rows:
            mean, weight = mlp(params, s), min(np.exp(state.advantages[row[i]] / 0.1), 20)
            terms.append(-weight * norm.logpdf(a, mean, 0.4).sum() + 5 * np.sum((mean - np.clip(mean, -1, 1)) ** 2))
        return np.mean(terms)

    assert update.metrics["actor/overshoot"] > 0
    update.expect("actor/loss", actor_loss(state.actor.params) - 5 * update.metrics["actor/overshoot"])
    jax.tree.map(np.testing.assert_array_equal, update.after.critic, state.critic)
    update.expect_gradient("actor", actor_loss)


def test_awr_refresh_follows_episodes_when_cut_off_rows_are_left_out(fields):
    del fields["next_observations"]
    data = jo.load_dataset(fields)
    identity = Scaler(np.zeros(3), np.ones(3), np.float32([-2]), np.float32([2]))
    agent = awr.make(awr.Config(hidden=(4,), value_steps=1), Spec(3, 1, transitions=len(data)))
    before, replay = agent.init(jax.random.key(0)), Replay.create(data, identity)
    with mock.patch.object(Replay, "draw_rows", lambda *_: jax.numpy.arange(len(data))):
        after = jax.jit(agent.refresh)(before, replay)
    rows, last = data.transitions, np.isin(np.arange(200) % 50, [18, 49])[~fields["timeouts"]]

    def advantages(state):
        params = oracle.to_float64(state.critic.params)
        here, following = (
            [100 * oracle.mlp(params, s)[0] for s in x] for x in (rows.observation, rows.next_observation)
        )
        return forward_view(rows.reward, rows.terminal, last, following, 0.99, 0.95) - here

    np.testing.assert_allclose(after.critic_metrics["critic/td_error"], np.mean(advantages(before) ** 2), rtol=1e-4)
    # The slope of half the squared error, on the scale of one reward, at the output's bias.
    slope = after.critic.optimizer.trace["bias_out"]
    np.testing.assert_allclose(slope, -0.01 * advantages(before).mean(), rtol=1e-4)
    fresh = advantages(after)
    np.testing.assert_allclose(after.advantages, (fresh - fresh.mean()) / fresh.std(), atol=1e-4)
