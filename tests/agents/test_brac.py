"""BRAC's losses match plain float64 loops, and meaningless settings are refused."""

import dataclasses

import numpy as np
import pytest
from oracle import NEXT_ACTION, SPEC, one_update, q_values, squashed_draw, squashed_log_prob

import jaxrl_offline as jo
from jaxrl_offline.agents import brac

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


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
