"""BRAC, ABM, IQL, TD3+BC and ReBRAC against plain float64 loops over a tiny batch."""

import dataclasses

import jax
import numpy as np
import pytest
from oracle import (
    SPEC,
    gaussian_kl,
    members,
    mlp,
    one_update,
    q_values,
    squashed_draw,
    squashed_log_prob,
    td_errors,
)
from scipy.stats import norm

import jaxrl_offline as jo
from jaxrl_offline.agents import abm, brac, iql, rebrac, td3bc
from jaxrl_offline.training.problem import Options, Problem

NEXT_ACTION = {"next_action": np.float32(np.random.default_rng(3).uniform(-1, 1, (5, 2)))}


def check_brac(update, distance, gain_noise, backup_noise, placement, alpha):
    """`distance(actor, row, successor)` is the constraint at a row's state or its successor."""
    state, targets = update.before, []

    def value(critic, actor, s, noise):
        return q_values(critic, s, squashed_draw(actor, s, noise)[0]).min()

    for i, (_, _, r, s2, done) in update.rows:
        following = value(state.target_critic, state.actor.params, s2, backup_noise[0, i])
        following -= alpha * distance(state.actor.params, i, True) * (placement == "value")
        targets.append(
            r - alpha * distance(state.actor.params, i, False) * (placement == "reward") + 0.99 * (1 - done) * following
        )

    def actor_loss(params):
        gains = [value(state.critic.params, params, s, gain_noise[0, i]) for i, (s, *_) in update.rows]
        return np.mean([alpha * distance(params, i, False) - gain for i, gain in enumerate(gains)])

    update.expect("actor/loss", actor_loss(state.actor.params))
    update.expect_gradient("actor", actor_loss)
    update.expect_td_gradient(targets)
    update.expect_polyak(0.005)


@pytest.mark.parametrize(("divergence", "placement"), [("kl", "value"), ("kl", "reward"), ("mmd", "actor")])
def test_brac_with_a_clone(divergence, placement):
    settings = {"divergence": divergence, "placement": placement, "alpha": 0.7, "adaptive": True, "warmup_steps": 0}
    update = one_update(brac, **settings)
    state, (own, cloned, gain_noise, backup_noise, *later) = update.before, update.noise

    def similarity(xs, ys):
        return np.mean([np.exp(-np.abs(x - y).sum() / 20) for x in xs for y in ys])

    def distance(actor, i, successor):
        if successor and not later:
            return 0
        s = (update.batch.next_observation if successor else update.batch.observation)[i]
        draws = [squashed_draw(actor, s, noise) for noise in (later[0] if successor else own)[:, i]]
        if divergence == "kl":
            return np.mean([log_prob - squashed_log_prob(state.model.params, s, a) for a, log_prob in draws])
        xs, ys = [a for a, _ in draws], [squashed_draw(state.model.params, s, noise)[0] for noise in cloned[:, i]]
        return similarity(xs, xs) + similarity(ys, ys) - 2 * similarity(xs, ys)

    check_brac(update, distance, gain_noise, backup_noise, placement, 0.7 * np.exp(state.log_multiplier.params))
    update.expect_cloning_gradient("model")
    excess = np.mean([distance(state.actor.params, i, False) for i in range(5)]) - 0.1
    update.expect_gradient("log_multiplier", lambda log: -log * excess)


def test_brac_with_a_witness():
    update = one_update(brac, batch=NEXT_ACTION, divergence="wasserstein", witness_steps=1, warmup_steps=0)
    state, batch, (own, gain_noise, backup_noise, later, fit_noise, mix) = update.before, update.batch, update.noise

    def gap(witness, actor, s, logged, noise):
        return q_values(witness, s, squashed_draw(actor, s, noise)[0])[0] - q_values(witness, s, logged)[0]

    def distance(actor, i, successor):
        if successor and not batch.last[i]:
            return gap(state.model.params, actor, batch.next_observation[i], batch.next_action[i], later[0, i])
        return gap(state.model.params, actor, batch.observation[i], batch.action[i], own[0, i])

    def witness_loss(params):
        terms = []
        for i, (s, a, *_) in update.rows:
            drawn = squashed_draw(state.actor.params, s, fit_noise[0, i])[0]
            point = drawn + mix[i] * (a - drawn)
            slope = [
                (q_values(params, s, point + h) - q_values(params, s, point - h))[0] / 2e-4 for h in 1e-4 * np.eye(2)
            ]
            terms.append(
                5 * max(0, np.linalg.norm(slope) - 1) ** 2 - gap(params, state.actor.params, s, a, fit_noise[0, i])
            )
        return np.mean(terms)

    check_brac(update, distance, gain_noise, backup_noise, "value", np.exp(state.log_multiplier.params))
    update.expect_gradient("model", witness_loss)


@pytest.mark.parametrize(
    ("discrete", "settings", "reason"),
    [
        (False, {"divergence": "support"}, "needs discrete actions"),
        (False, {"estimator": "exact"}, "cannot be summed"),
        (False, {"divergence": "wasserstein", "estimator": "sampled"}, "defined by a witness"),
        (False, {"divergence": "mmd", "estimator": "dual"}, "closed form in samples"),
        (True, {"divergence": "relaxed-wasserstein"}, "have no distance"),
        (True, {"estimator": "sampled"}, "carries no gradient"),
    ],
)
def test_brac_refuses_what_has_no_meaning(discrete, settings, reason):
    with pytest.raises(jo.InputError, match=reason):
        brac.make(brac.Config(**settings), dataclasses.replace(SPEC, discrete=discrete))


def test_abm():
    kept = np.float32([1, 0, 1, 1, 0])
    update = one_update(abm, state={"kept": kept}, value_samples=3, epsilon=0.2)
    state, (next_noise, actor_noise) = update.before, update.noise
    targets = []
    for i, (_, _, r, s2, done) in update.rows:
        actions = [squashed_draw(state.actor.params, s2, noise)[0] for noise in next_noise[:, i]]
        targets.append(r + 0.99 * (1 - done) * np.mean([q_values(state.target_critic, s2, a).min() for a in actions]))

    def actor_loss(params):
        terms = []
        for i, (s, *_) in update.rows:
            q = q_values(state.critic.params, s, squashed_draw(params, s, actor_noise[0, i])[0]).min()
            terms.append(np.exp(state.log_multiplier.params) * (gaussian_kl(params, state.prior.params, s) - 0.2) - q)
        return np.mean(terms)

    def prior_loss(params):
        return -np.mean([kept[update.batch.row[i]] * squashed_log_prob(params, s, a) for i, (s, a, *_) in update.rows])

    excess = np.mean([gaussian_kl(state.actor.params, state.prior.params, s) for s in update.batch.observation]) - 0.2
    update.expect_td_gradient(targets)
    update.expect_gradient("actor", actor_loss)
    update.expect_gradient("prior", prior_loss)
    update.expect_gradient("log_multiplier", lambda log: -log * excess)


def test_abm_filters_on_returns_to_the_end_of_a_snippet():
    rewards, terminals, timeouts = [0, 0, 9, 0, 0, 0.5, 1.5], [0, 0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0, 1]
    zeros = np.zeros(7)
    problem = Problem.create(jo.Dataset.from_arrays(zeros, zeros, rewards, terminals, timeouts, zeros), Options())
    agent = abm.make(abm.Config(hidden=(2,), snippet_length=3, discount=0.5), problem.spec)
    state = agent.init(jax.random.key(0))
    worth_two = jax.tree.map(np.zeros_like, state.target_critic) | {"bias_out": np.full((2, 1), 2.0)}
    # The returns are 2.5, 5, 10 | 0, 0 | 1.5 | 2.5. A one-step filter would drop the first two.
    assert agent.refresh(state._replace(target_critic=worth_two), problem.replay).kept.tolist() == [1, 1, 1, 0, 0, 0, 1]


def test_abm_keeps_every_action_until_its_first_iteration_ends(tmp_path):
    zeros, rewards = np.zeros(8), np.full(8, -100.0)
    data = jo.Dataset.from_arrays(zeros, zeros, rewards, np.ones(8), zeros, zeros)
    config = {"hidden": (2,), "batch_size": 4, "value_samples": 1, "iteration_steps": 5}
    [run] = jo.train("abm", data, tmp_path, config, steps=10, log_every=5)
    assert [row["prior/kept"] for row in jo.training.RunFolder(run.path).metrics()] == [1, 0]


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
