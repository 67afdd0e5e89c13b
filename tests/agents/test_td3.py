"""TD3+BC and ReBRAC, which share one update, match plain float64 loops."""

import jax
import numpy as np
import pytest
from oracle import NEXT_ACTION, members, mlp, one_update, q_values

from jaxrl_offline.agents import rebrac, td3bc

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


@pytest.mark.parametrize(
    ("module", "settings"),
    [(td3bc, {}), (td3bc, {"actor_critics": 2}), (rebrac, {"actor_penalty": 0.3, "critic_penalty": 0.6})],
)
def test_td3bc_and_rebrac(module, settings):
    update = one_update(module, batch=NEXT_ACTION, policy_noise=0.6, **settings)
    state, [noise], critic, targets = update.before, update.noise, update.after.critic.params, []
    assert ("norm_0" in members(critic)[0]) == (module is rebrac)
    for i, (_, _, r, s2, done) in update.rows:
        action = np.clip(np.tanh(mlp(state.target_actor, s2)) + np.clip(0.6 * noise[i], -0.5, 0.5), -1, 1)
        penalty = 0 if update.batch.last[i] else np.sum((action - update.batch.next_action[i]) ** 2)
        following = q_values(state.target_critic, s2, action).min() - settings.get("critic_penalty", 0) * penalty
        targets.append(r + 0.99 * (1 - done) * following)

    def gains_and_errors(params):
        actions = [np.tanh(mlp(params, s)) for s in update.batch.observation]
        q = np.array([q_values(critic, s, a) for s, a in zip(update.batch.observation, actions, strict=True)])
        return q.min(axis=1) if settings else q[:, 0], (actions - update.batch.action) ** 2

    def actor_loss(params):
        q, errors = gains_and_errors(params)
        q = q.mean() / np.abs(gains_and_errors(state.actor.params)[0]).mean()
        return 0.3 * errors.sum(axis=1).mean() - q if module is rebrac else errors.mean() - 2.5 * q

    update.expect_td_gradient(targets)
    update.expect_gradient("actor", actor_loss)
    update.expect_polyak(0.005)
    update.expect_polyak(0.005, "actor", lagged=module is rebrac)


def test_the_actor_and_the_targets_wait_on_odd_steps():
    update = one_update(td3bc, state={"step": np.int32(1)})
    for name in "actor", "target_actor", "target_critic":
        jax.tree.map(np.testing.assert_array_equal, getattr(update.before, name), getattr(update.after, name))
    assert not np.allclose(update.before.critic.params["bias_out"], update.after.critic.params["bias_out"])
