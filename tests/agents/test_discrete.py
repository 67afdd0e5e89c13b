"""Discrete actions: exact losses, masks of legal actions, and what the agents learn."""

import dataclasses

import numpy as np
import pytest
from oracle import SPEC, members, mlp, one_update
from scipy.special import logsumexp, softmax

import jaxrl_offline as jo
from jaxrl_offline.agents import awac, bc, brac, cql, ensemble
from jaxrl_offline.nn import Masked

pytestmark = pytest.mark.exact_matmul

LEGAL = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 1, 1]], bool)
NEXT_LEGAL, ACTION = LEGAL[[2, 3, 4, 1, 2]], np.array([2, 0, 1, 1, 2])
HERE, NEXT = np.float32(np.random.default_rng(2).normal(size=(2, 5, 3)))


def masked_update(module, **settings):
    batch = {
        "observation": Masked(HERE, LEGAL),
        "next_observation": Masked(NEXT, NEXT_LEGAL),
        "action": ACTION,
    }
    return one_update(module, dataclasses.replace(SPEC, action_size=3, discrete=True), batch=batch, **settings)


def tables(params, states):
    return np.array([[mlp(member, s) for s in states] for member in members(params)])


def probs(params, states, legal):
    return softmax(np.where(legal, [mlp(params, s) for s in states], -np.inf), axis=1)


def logged(table):
    return table[..., np.arange(5), ACTION]


def td_loss(update, params, next_value):
    target = update.batch.reward + 0.99 * (1 - update.batch.terminal) * next_value
    return np.mean((logged(tables(params, HERE)) - target) ** 2, axis=1).sum()


def greedy_backup(update):
    choice = np.where(NEXT_LEGAL, tables(update.before.critic.params, NEXT).min(axis=0), -np.inf).argmax(axis=1)
    return tables(update.before.target_critic, NEXT)[:, np.arange(5), choice]


def test_bc():
    masked_update(bc).expect_gradient("actor", lambda params: -np.log(logged(probs(params, HERE, LEGAL))).mean())


def test_cql():
    update = masked_update(cql, lagrange=True)

    def penalty(params):
        q = tables(params, HERE)
        return np.mean(logsumexp(q, b=LEGAL, axis=-1) - logged(q), axis=1)

    weight = 5 * np.exp(update.before.log_multiplier.params)
    update.expect("critic/penalty", penalty(update.before.critic.params).mean())
    update.expect_gradient(
        "critic", lambda p: td_loss(update, p, greedy_backup(update).min(axis=0)) + weight * penalty(p).sum()
    )


def test_ensemble():
    update = masked_update(ensemble, critics=3, target="independent")
    update.expect_gradient("critic", lambda params: td_loss(update, params, greedy_backup(update)))


def value(critic, actor, states, legal):
    return np.sum(probs(actor, states, legal) * tables(critic, states).min(axis=0), axis=1)


def test_awac():
    update = masked_update(awac)
    actor, critic, target = update.before.actor.params, update.before.critic.params, update.before.target_critic
    weight = np.exp((logged(tables(critic, HERE).min(axis=0)) - value(critic, actor, HERE, LEGAL)) / 2)
    update.expect_gradient("critic", lambda p: td_loss(update, p, value(target, actor, NEXT, NEXT_LEGAL)))
    update.expect_gradient("actor", lambda p: -np.mean(weight * np.log(logged(probs(p, HERE, LEGAL)))))


@pytest.mark.parametrize("divergence", ["chi2", "support"])
def test_brac(divergence):
    update = masked_update(brac, divergence=divergence, support_threshold=0.4, warmup_steps=0)
    state, alpha = update.before, np.exp(update.before.log_multiplier.params)

    def penalized(critic, actor, states, legal):
        p, q = probs(actor, states, legal), probs(state.model.params, states, legal)
        terms = p * (q <= 0.4) if divergence == "support" else (p - q) ** 2 / np.where(legal, q, 1)
        return value(critic, actor, states, legal) - alpha * terms.sum(axis=1)

    backup = penalized(state.target_critic, state.actor.params, NEXT, NEXT_LEGAL)
    update.expect_gradient("critic", lambda params: td_loss(update, params, backup))
    update.expect_gradient("actor", lambda params: -penalized(state.critic.params, params, HERE, LEGAL).mean())


@pytest.fixture(scope="module")
def two_doors():
    """At the first state, action 1 pays nothing but leads to where action 2 pays 3. Action 0 pays 1 and ends."""
    rng, rows = np.random.default_rng(0), []
    for first, second in zip(rng.integers(2, size=600), rng.integers(3, size=600), strict=True):
        rows.append((0.0, first, 1.0 - first, not first, [1, 1, 0]))
        rows += [(1.0, second, [1.0, 0.0, 3.0][second], True, [1, 1, 1])] * first
    *fields, legal = zip(*rows, strict=True)
    return jo.Dataset.from_arrays(*fields, legal_actions=legal)


FAST = {"hidden": (16,), "batch_size": 64, "actor_lr": 3e-3, "critic_lr": 1e-2}
QUICK = FAST | {"target_rate": 0.05}


@pytest.mark.parametrize(
    ("agent", "config"),
    [
        ("cql", QUICK | {"cql_weight": 0.5}),
        ("ensemble", QUICK | {"critics": 3}),
        ("awac", QUICK | {"temperature": 0.5}),
        ("awr", FAST | {"optimizer": "adam", "discount": 0.9, "temperature": 0.5, "max_weight": 5.0}),
        ("brac", QUICK | {"divergence": "support"}),
        ("brac", QUICK | {"divergence": "js", "estimator": "dual", "alpha": 0.3}),
    ],
)
@pytest.mark.slow_except("cql-config0")
def test_agents_find_the_delayed_reward_and_respect_masks(two_doors, tmp_path, agent, config):
    jo.train(agent, two_doors, tmp_path, config, steps=1000)
    policy, states = jo.load_policy(tmp_path), [[0.0], [1.0]]
    assert policy(states, legal=[[1, 1, 0], [1, 1, 1]]).tolist() == [1, 2]
    assert policy(states, legal=[1, 0, 0]).tolist() == [0, 0]
    chances = policy.probs(states, legal=[1, 0, 1])
    assert (chances[:, 1] == 0).all() and chances.sum(axis=1) == pytest.approx(1)


@pytest.mark.slow
def test_the_support_penalty_holds_in_states_that_lack_the_commonest_action(tmp_path):
    state = np.tile(np.arange(60), 4)
    action = np.where(state % 3, 0, 1 + state % 20)
    data = jo.Dataset.from_arrays(state, action, np.zeros(240), np.ones(240), states=60)
    config = {"hidden": (32, 32), "divergence": "support", "warmup_steps": 1000, "batch_size": 64, "model_lr": 1e-2}
    jo.train("brac", data, tmp_path, config, steps=1500)
    assert np.mean(jo.load_policy(tmp_path)(state) == action) > 0.9


@pytest.mark.slow
def test_brac_with_kl_reaches_its_closed_form(tmp_path):
    action = np.repeat([0, 1, 2], [600, 300, 100])
    data = jo.Dataset.from_arrays(np.zeros(1000), action, 1.0 * action, np.ones(1000))
    jo.train("brac", data, tmp_path / "fixed", FAST | {"alpha": 2.0, "batch_size": 256}, steps=1500)
    expected = softmax(np.log([0.6, 0.3, 0.1]) + np.arange(3) / 2)
    np.testing.assert_allclose(jo.load_policy(tmp_path / "fixed").probs([0]), expected, atol=0.02)
    jo.train("brac", data, tmp_path / "dual", FAST | {"adaptive": True, "epsilon": 0.5, "model_lr": 0.005}, steps=2000)
    found = jo.load_policy(tmp_path / "dual").probs([0])
    assert found @ np.log(found / [0.6, 0.3, 0.1]) == pytest.approx(0.5, abs=0.07)


def test_declared_actions_count_even_if_never_logged(tmp_path):
    data = jo.Dataset.from_arrays(np.zeros(30), [0, 2, 3] * 10, np.ones(30), np.ones(30))
    jo.train("bc", data, tmp_path, {"hidden": (4,), "actor_lr": 0.003}, steps=1500, num_actions=5)
    np.testing.assert_allclose(jo.load_policy(tmp_path).probs([0]), [1 / 3, 0, 1 / 3, 1 / 3, 0], atol=0.04)


@pytest.mark.parametrize("agent", ["bear", "abm", "iql", "td3bc", "rebrac"])
def test_continuous_agents_name_the_alternatives(two_doors, tmp_path, agent):
    with pytest.raises(jo.InputError, match=f"{agent} needs continuous actions.*cql"):
        jo.train(agent, two_doors, tmp_path / "out")
    assert not (tmp_path / "out").exists()
