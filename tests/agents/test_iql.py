"""IQL's losses match plain float64 loops, and sparse rewards draw advice."""

import dataclasses

import numpy as np
import pytest
from oracle import SPEC, mlp, one_update, q_values, td_errors
from scipy.stats import norm

from jaxrl_offline.agents import iql

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_iql():
    spec = dataclasses.replace(SPEC, return_range=500.0)
    update = one_update(iql, spec, state={"step": np.int32(50)}, max_weight=0.9, critic_lr=0.05)
    state, new_value = update.before, update.after.value.params

    def advantages(params):
        return np.array(
            [q_values(state.target_critic, s, a).min() - mlp(params, s)[0] for _, (s, a, *_) in update.rows]
        )

    def actor_loss(params):
        densities = [
            norm.logpdf(a, np.tanh(mlp(params["mean"], s)), np.exp(params["log_std"])) for _, (s, a, *_) in update.rows
        ]
        return -np.mean(np.minimum(np.exp(3 * advantages(new_value)), 0.9) * np.sum(densities, axis=1))

    targets = [2 * r + 0.99 * (1 - done) * mlp(new_value, s2)[0] for _, (_, _, r, s2, done) in update.rows]
    update.expect_gradient("value", lambda p: np.mean(np.abs(0.7 - (advantages(p) < 0)) * advantages(p) ** 2))
    update.expect_gradient("actor", actor_loss)
    update.expect_td_gradient(targets)
    update.expect("critic/td_error", td_errors(update, state.critic.params, targets).mean() / 4)
    # Adam's first step is the learning rate, which the cosine has halved midway through the run.
    np.testing.assert_allclose(
        abs(update.after.actor.params["log_std"] - state.actor.params["log_std"]), 1.5e-4, rtol=0.01
    )


def test_iql_with_a_deterministic_actor_and_the_value_from_before_its_step():
    update = one_update(iql, deterministic=True, lagged_value=True, scale_rewards=False, critic_lr=0.05)
    state = update.before

    def actor_loss(params):
        terms = []
        for _, (s, a, *_) in update.rows:
            advantage = q_values(state.target_critic, s, a).min() - mlp(state.value.params, s)[0]
            terms.append(min(np.exp(3 * advantage), 100) * np.sum((np.tanh(mlp(params["mean"], s)) - a) ** 2))
        return np.mean(terms)

    targets = [r + 0.99 * (1 - done) * mlp(state.value.params, s2)[0] for _, (_, _, r, s2, done) in update.rows]
    update.expect_gradient("actor", actor_loss)
    update.expect_td_gradient(targets)


def test_iql_on_sparse_rewards_names_the_usual_shift(fields, cli, tmp_path):
    np.savez(tmp_path / "a.npz", **fields | {"rewards": fields["terminals"]})
    flags = "sweep", "iql", "--data", tmp_path / "a.npz", "--out", tmp_path / "runs", "--dry-run", "--slurm"
    assert "--reward-shift -1" in cli(*flags).err and "--reward-shift" not in cli(*flags, "--no-scale-rewards").err
