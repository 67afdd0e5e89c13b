"""BEAR's losses match plain float64 loops."""

import numpy as np
import pytest
from oracle import mean_and_std, mlp, one_update, q_values, squashed_draw, td_errors

from jaxrl_offline.agents import bear

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


@pytest.mark.parametrize(("kernel", "power", "step"), [("laplacian", 1, 24), ("gaussian", 2, 25)])
def test_bear(kernel, power, step):
    update = one_update(bear, state={"step": np.int32(step)}, vae_hidden=(7,), kernel=kernel, bandwidth=2.0)
    state, (vae_noise, backup_noise, latents, actor_noise) = update.before, update.noise
    multiplier, warming_up = np.exp(state.log_multiplier.params), step < 25  # a quarter of 100 steps

    def vae_loss(params):
        terms = []
        for i, (s, a, *_) in update.rows:
            mean, log_std = np.split(mlp(params["encoder"], s, a), 2)
            std = np.exp(np.clip(log_std, -4, 15))
            decoded = np.tanh(mlp(params["decoder"], s, mean + std * vae_noise[0, i]))
            terms.append(np.mean((decoded - a) ** 2) - 0.25 * np.mean(1 + np.log(std**2) - mean**2 - std**2))
        return np.mean(terms)

    targets = []
    for i, (_, _, r, s2, done) in update.rows:
        actions = [squashed_draw(state.actor.params, s2, noise)[0] for noise in backup_noise[:, i]]
        next_q = [q_values(state.target_critic, s2, action) for action in actions]
        targets.append(r + 0.99 * (1 - done) * max(0.75 * q.min() + 0.25 * q.max() for q in next_q))

    def similarity(xs, ys):
        return np.mean([np.exp(-np.sum(np.abs(x - y) ** power) / 4) for x in xs for y in ys])

    def mmd_and_q(params, critic=state.critic):
        terms = []
        for i, (s, *_) in update.rows:
            mean, std = mean_and_std(params, s)
            own = mean + std * actor_noise[:, i]
            data = [mlp(update.after.vae.params["decoder"], s, np.clip(z, -0.5, 0.5)) for z in latents[:, i]]
            mmd = np.sqrt(similarity(own, own) + similarity(data, data) - 2 * similarity(own, data) + 1e-6)
            terms.append((mmd, q_values(critic.params, s, np.tanh(own[0])).min()))
        return np.mean(terms, axis=0)

    def actor_loss(params, critic=state.critic):
        mmd, q = mmd_and_q(params, critic)
        return multiplier * (mmd - 0.05) - (0 if warming_up else q)

    mmd = mmd_and_q(state.actor.params)[0]
    update.expect("vae/loss", vae_loss(state.vae.params))
    update.expect("critic/td_error", td_errors(update, state.critic.params, targets).mean())
    update.expect("actor/mmd", mmd)
    update.expect("actor/loss", actor_loss(state.actor.params))
    update.expect_gradient("vae", vae_loss)
    update.expect_td_gradient(targets)
    update.expect_gradient("actor", lambda params: actor_loss(params, update.after.critic))
    update.expect_gradient("log_multiplier", lambda log: -np.exp(log) * (mmd - 0.05))
    update.expect_polyak(0.005)
