"""Each agent's losses and gradients against plain float64 loops over a tiny batch."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from oracle import (
    ACTION,
    SPEC,
    mean_and_std,
    members,
    mlp,
    one_update,
    q_values,
    squashed_draw,
    squashed_log_prob,
    td_errors,
)
from scipy.special import expit, logsumexp
from scipy.stats import norm

from jaxrl_offline.agents import awac, awr, bc, bear, cql, ensemble


def test_a_stochastic_clone_maximises_the_likelihood():
    update = one_update(bc, stochastic=True)
    update.expect_cloning_gradient("actor")


def test_bc():
    update = one_update(bc)

    def loss(params):
        return np.mean([(np.tanh(mlp(params, s)) - a) ** 2 for _, (s, a, *_) in update.rows])

    update.expect("actor/loss", loss(update.before.actor.params))
    update.expect_gradient("actor", loss)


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
    settings = {"weights": "softmax", "log_std_sigmoid": True, "log_std_floor": -2.0, "weight_decay": 0.3}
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


def action_gradient(member, s, a):
    steps = 1e-3 * np.eye(ACTION)  # a ReLU network is linear nearby
    return np.array([mlp(member, s, a + step)[0] - mlp(member, s, a - step)[0] for step in steps]) / 2e-3


@pytest.mark.parametrize(
    ("target", "objective", "edac"), [("min", "min", True), ("mean", "variance", False), ("independent", "std", False)]
)
def test_ensemble(target, objective, edac):
    update = one_update(ensemble, critics=3, target=target, objective=objective, edac=edac, edac_weight=2.0)
    state, (next_noise, actor_noise) = update.before, update.noise
    alpha = np.exp(update.after.log_alpha.params)

    targets = []
    for i, (_, _, r, s2, done) in update.rows:
        action, log_prob = squashed_draw(update.after.actor.params, s2, next_noise[0, i])
        q = q_values(state.target_critic, s2, action)
        backed_up = q.min() if target == "min" else q.mean() if target == "mean" else q
        targets.append(r + 0.99 * (1 - done) * (backed_up - alpha * log_prob))

    def diversity(params):
        terms = []
        for _, (s, a, *_) in update.rows:
            gradients = [action_gradient(member, s, a) for member in members(params)]
            units = [g / (np.linalg.norm(g) + 1e-10) for g in gradients]
            terms.append(sum(x @ y for x, y in itertools.permutations(units, 2)) / 2)
        return np.mean(terms)

    def actor_loss(params):
        terms = []
        for i, (s, *_) in update.rows:
            action, log_prob = squashed_draw(params, s, actor_noise[0, i])
            q = q_values(state.critic.params, s, action)
            gain = {"min": q.min(), "std": q.mean() - 4 * q.std(), "variance": q.mean() - 4 * q.var()}[objective]
            terms.append(alpha * log_prob - gain)
        return np.mean(terms)

    update.expect("critic/td_error", td_errors(update, state.critic.params, targets).mean())
    update.expect("actor/loss", actor_loss(state.actor.params))
    if edac:
        update.expect("critic/penalty", diversity(state.critic.params))
    update.expect_gradient("critic", lambda p: td_errors(update, p, targets).sum() + (2 * diversity(p) if edac else 0))
    update.expect_gradient("actor", actor_loss)
    update.expect_polyak(0.005)
