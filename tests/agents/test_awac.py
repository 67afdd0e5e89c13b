"""AWAC's losses match plain float64 loops, and weights that vanish are flagged."""

import jax
import numpy as np
import pytest
from oracle import mlp, one_update, q_values, td_errors
from scipy.special import expit
from scipy.stats import norm

import jaxrl_offline as jo
from jaxrl_offline.agents import awac
from jaxrl_offline.runs.folder import RunFolder

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


@pytest.mark.parametrize(("squash", "floor"), [(True, -5.0), (False, 0.0)])
def test_awac(squash, floor):
    update = one_update(awac, temperature=0.05, max_weight=1.5, squash_mean=squash, log_std_floor=floor)
    state, (next_noise, here_noise) = update.before, update.noise

    def policy(params, s):
        mean = mlp(params["mean"], s)
        return np.tanh(mean) if squash else mean, np.exp(np.maximum(params["log_std"], floor))

    def value(critic, s, noise):
        mean, std = policy(state.actor.params, s)
        return q_values(critic, s, np.clip(mean + std * noise, -1, 1)).min()

    targets, weights = [], []
    for i, (s, a, r, s2, done) in update.rows:
        targets.append(r + 0.99 * (1 - done) * value(state.target_critic, s2, next_noise[0, i]))
        advantage = q_values(state.critic.params, s, a).min() - value(state.critic.params, s, here_noise[0, i])
        weights.append(min(np.exp(advantage / 0.05), 1.5))
    assert min(weights) < max(weights) == 1.5

    def actor_loss(params):
        return -np.mean([weights[i] * norm.logpdf(a, *policy(params, s)).sum() for i, (s, a, *_) in update.rows])

    update.expect("critic/td_error", td_errors(update, state.critic.params, targets).mean())
    update.expect("actor/loss", actor_loss(state.actor.params))
    update.expect_td_gradient(targets)
    update.expect_gradient("actor", actor_loss)
    update.expect_polyak(0.005)


def test_awac_with_its_authors_weights_deviation_and_decay():
    settings = {"weights": "softmax", "log_std_sigmoid": True, "log_std_floor": -2.0, "actor_l2": 0.3}
    update = one_update(awac, **settings)
    state, (_, noise) = update.before, update.noise

    def gaussian(params, s):
        return np.tanh(mlp(params["mean"], s)), np.exp(-2 + 2 * expit(params["log_std"]))

    advantages = []
    for i, (s, a, *_) in update.rows:
        mean, std = gaussian(state.actor.params, s)
        own = np.clip(mean + std * noise[0, i], -1, 1)
        advantages.append(q_values(state.critic.params, s, a).min() - q_values(state.critic.params, s, own).min())
    weights = np.exp(np.array(advantages) / 2)

    def actor_loss(params):
        likelihoods = [norm.logpdf(a, *gaussian(params, s)).sum() for _, (s, a, *_) in update.rows]
        return -np.average(likelihoods, weights=weights) + 0.15 * sum(np.sum(x**2) for x in jax.tree.leaves(params))

    update.expect_gradient("actor", actor_loss)


def test_weights_that_vanish_are_flagged(fields, tmp_path):
    """A critic that outruns its actor puts the rewards' offset on the one action that it has seen."""
    fields |= {"rewards": fields["rewards"] - 200, "actions": np.ones((200, 8))}
    config = {"hidden": (16,), "temperature": 0.05, "critic_lr": 0.01, "actor_lr": 1e-6}
    [run] = jo.train("awac", fields, tmp_path, config, steps=300, log_every=100, action_low=(-1,), action_high=(1,))
    vanished = any(row["actor/weight_mean"] < 1e-4 for row in RunFolder(run.path).metrics())
    assert vanished and "cloning weights" in run.warnings[0]
