"""CQL's and Cal-QL's losses match plain float64 loops and closed forms."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agent_oracles import backups, proposed
from oracle import ACTION, SPEC, members, mlp, one_update, q_values, squashed_draw, squashed_log_prob, td_errors
from scipy.special import logsumexp

from jaxrl_offline import nn
from jaxrl_offline.agents import cql

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"penalty": "c0", "max_backup": True, "temperature": 0.5, "warmup_steps": 1},
        {"mean_backup": True},
        {"lagrange": True, "importance_sampling": False, "lagrange_threshold": 3.0},
        {"max_backup": True, "max_of_min": True, "penalty_floor": 3.5, "scale_rewards": True, "log_std_offset": -1.0},
    ],
    ids=str,
)
def test_cql(settings):
    config = cql.Config(**settings)
    fixed = {} if config.lagrange else {"log_multiplier": cql.nn.Learner.create(np.float32(0))}
    update = one_update(cql, dataclasses.replace(SPEC, return_range=500.0), state=fixed, action_samples=3, **settings)
    state, (here, following, uniform, actor_noise) = update.before, update.noise
    alpha, multiplier = np.exp(state.log_alpha.params), np.exp(state.log_multiplier.params)

    scale = 2 if config.scale_rewards else 1
    targets, proposals = [], []
    for i, (s, _, r, s2, done) in update.rows:
        next_draws = [squashed_draw(state.actor.params, s2, noise) for noise in following[:, i]]
        backed_up = [squashed_draw(state.actor.params, s2, 0)] if config.mean_backup else next_draws
        next_q = [q_values(state.target_critic, s2, a) for a, _ in backed_up[: 3 if config.max_backup else 1]]
        next_value = np.min(next_q, axis=1).max() if config.max_of_min else np.max(next_q, axis=0).min()
        targets.append(scale * r + 0.99 * (1 - done) * next_value)
        own_draws = [squashed_draw(state.actor.params, s, noise) for noise in here[:, i]]
        proposals.append([(2 * u - 1, np.log(0.5**ACTION)) for u in uniform[:, i]] + own_draws + next_draws[1:])

    def penalties(params):
        gaps = []
        for i, (s, a, *_) in update.rows:
            if config.importance_sampling:
                z = [q_values(params, s, b) - log_density for b, log_density in proposals[i]]
            else:
                z = [q_values(params, s, b) for b, _ in [(a, None), *proposals[i]]]
            soft = config.temperature * logsumexp(np.array(z) / config.temperature, axis=0)
            gaps.append(soft - (config.penalty == "c1") * q_values(params, s, a))
        if config.penalty_floor:
            assert np.min(gaps) < config.penalty_floor < np.max(gaps)
        return np.mean(np.maximum(gaps, config.penalty_floor or -np.inf), axis=0)

    def actor_loss(params):
        terms = []
        for i, (s, a, *_) in update.rows:
            action, log_prob = squashed_draw(params, s, actor_noise[0, i])
            q = q_values(state.critic.params, s, action).min()
            terms.append(alpha * log_prob - (squashed_log_prob(params, s, a) if config.warmup_steps else q))
        return np.mean(terms)

    gap = penalties(state.critic.params).mean()
    entropy = -np.mean([squashed_draw(state.actor.params, s, actor_noise[0, i])[1] for i, (s, *_) in update.rows])
    update.expect("critic/td_error", td_errors(update, state.critic.params, targets).mean() / scale**2)
    update.expect("critic/penalty", gap)
    update.expect("actor/loss", actor_loss(state.actor.params))
    update.expect_gradient("critic", lambda p: np.sum(td_errors(update, p, targets) + multiplier * 5 * penalties(p)))
    update.expect_gradient("actor", actor_loss)
    update.expect_gradient("log_alpha", lambda log_alpha: log_alpha * (entropy + ACTION))
    update.expect_gradient("log_multiplier", lambda log: -np.exp(log) * (5 * gap - 3) * config.lagrange)
    update.expect_polyak(0.005)


FLOORS = np.float32([5, -5, 0.2, -0.1, 0.5])


def test_calibration_floors_the_policys_samples_alone():
    update = one_update(cql, drawn=lambda batch: (batch, FLOORS), calibrate=True, action_samples=2)
    draws, weight = update.noise[:3], 5 * np.exp(update.before.log_multiplier.params)

    def critic_loss(params):
        gaps = []
        for i, (s, a, *_) in update.rows:
            floored = [
                np.maximum(q_values(params, s, x), FLOORS[i] if is_own else -np.inf) - log
                for x, log, is_own in proposed(update, i, *draws)
            ]
            gaps.append(logsumexp(floored, axis=0) - q_values(params, s, a))
        return np.sum(td_errors(update, params, backups(update, draws[1])) + weight * np.mean(gaps, axis=0))

    update.expect_gradient("critic", critic_loss)


DISCRETE = {"spec": dataclasses.replace(SPEC, discrete=True), "batch": {"action": np.array([0, 1, 1, 0, 1])}}


def test_discrete_calibration_floors_every_action():
    update = one_update(cql, drawn=lambda batch: (batch, FLOORS), calibrate=True, **DISCRETE)
    critics = members(update.before.critic.params)
    gaps = [
        logsumexp(np.maximum(mlp(x, s), FLOORS[i])) - mlp(x, s)[a] for i, (s, a, *_) in update.rows for x in critics
    ]
    update.expect("critic/penalty", np.mean(gaps))


def test_soft_maximum_has_the_gradient_of_an_expectation_under_a_fixed_softmax():
    q = jnp.array([[1.0, 2.0, -0.5]])
    gradient = jax.grad(lambda q: cql.soft_maximum(q, jnp.zeros((1, 3)), 1.0).sum())(q)
    np.testing.assert_allclose(gradient, np.exp(q) / np.exp(q).sum(), rtol=1e-6)


def test_soft_maximum_estimates_the_integral_whatever_the_proposal():
    draws = nn.TanhNormal(nn.Normal(jnp.full((1, 1), 0.3), jnp.zeros(1))).draw(jax.random.key(0), 50_000)
    estimate = cql.soft_maximum(2 * draws.action[..., 0].T, draws.log_prob.T, 1.0) - np.log(50_000)
    assert estimate[0] == pytest.approx(np.log(np.sinh(2)), abs=0.02)  # the integral of exp(2a) over [-1, 1]
