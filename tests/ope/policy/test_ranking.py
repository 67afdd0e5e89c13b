"""Fitted Q evaluation and the ranking of policies, against exact values."""

import dataclasses

import numpy as np
import pytest
from judging import GOOD, MDP, UNIFORM, exact

import jaxrl_offline as jo
from jaxrl_offline import dynamics
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.envs.tabular import random_mdp
from jaxrl_offline.estimators import fqe, intervals, rank_policies, sequential
from jaxrl_offline.ope.policy import fqe_size, unpadded

BEST = MDP.optimal_policy(0.9)
TABLES = {"poor": (1 - BEST) / 2, "good": GOOD}
POLICIES = {name: lambda observation, t=table: t[observation[:, 0].astype(int)] for name, table in TABLES.items()}
QUICK = fqe.Config(discount=0.9, steps=1500, hidden=(32,))


def test_tabular_fqe_reaches_the_exact_values():
    state, action, reward, following, terminal = MDP.simulate(UNIFORM, 20_000).steps.as_transitions()
    q = fqe.tabular(state[:, 0].astype(int), action, reward, following[:, 0].astype(int), terminal, BEST, 0.9)
    np.testing.assert_allclose(q[:-1], MDP.q_values(BEST, 0.9)[:-1], atol=0.06)


@pytest.mark.parametrize(("estimator", "logged"), [("auto", True), ("auto", False), ("fqe", True)])
@pytest.mark.slow_except("fqe-True")
def test_discrete_policies_get_their_exact_values_though_episodes_are_cut(estimator, logged):
    data = MDP.simulate(UNIFORM, 3000, time_limit=4)
    data = data if logged else dataclasses.replace(data, behavior_log_prob=None)
    ranking = rank_policies(POLICIES, data, QUICK, estimator=estimator)
    assert (ranking.estimator, ranking.estimated_propensities) == (estimator.replace("auto", "wdr"), not logged)
    assert [policy.name for policy in ranking.policies] == ["good", "poor"]
    for policy in ranking.policies:
        assert policy.estimate.value == pytest.approx(MDP.value(TABLES[policy.name], 0.9), abs=0.1)
        assert policy.estimate.low < policy.estimate.value < policy.estimate.high < policy.estimate.low + 1
    assert ranking.behavior.value == pytest.approx(MDP.value(UNIFORM, 0.9), abs=0.1)
    assert ranking.policies[1].versus_best.high < 0 < ranking.policies[0].versus_behavior.low


@pytest.fixture(scope="module")
def follower():
    """The next state is the action, and the reward is the state. Always taking a is worth 4a from the start, 0."""
    action = np.random.default_rng(0).uniform(-1, 1, (300, 6))
    state = np.column_stack([np.zeros(300), action[:, :-1]]).ravel()
    flags = np.zeros(1800), np.arange(1800) % 6 == 5
    logged = state, action.ravel(), state, *flags, action.ravel(), np.full(1800, np.log(0.5))
    return jo.Dataset.from_arrays(*logged, action_space=jo.data.Box.of(-1, 1))


def constant(action):
    return lambda observation: np.full((len(observation), 1), action)


SHORT = dataclasses.replace(QUICK, discount=0.8)
SMALL = dynamics.Config(members=3, hidden=(32,), steps=1500)


@pytest.mark.parametrize(("estimator", "dice"), [("fqe", "best"), ("drl", "best"), ("dice", "best"), ("dice", "dual")])
@pytest.mark.slow_except("fqe-best")
def test_continuous_policies_get_their_values_and_a_warning_off_the_data(follower, estimator, dice):
    policies = {str(action): constant(action) for action in (-0.5, 0.5, 5.0)}
    ranking = rank_policies(policies, follower, SHORT, estimator=estimator, dice=dice)
    down, up, wild = sorted(ranking.policies, key=lambda policy: float(policy.name))
    assert ranking.estimator == estimator and "discounted by 0.8" in ranking.notes[0]
    assert (up.estimate.value, down.estimate.value) == pytest.approx((2, -2), abs=0.25 if estimator == "dice" else 0.15)
    assert up.estimate.low < 2 < up.estimate.high and not up.diagnostics.warnings
    assert "100% of its actions" in " ".join(wild.diagnostics.warnings) and ranking.verdict.candidate == "0.5"


@pytest.mark.slow
def test_auto_takes_the_model_where_it_predicts_better_and_says_so(cli, follower, tmp_path):
    jo.save_dataset(follower, tmp_path / "log.hdf5")
    (tmp_path / "rules.py").write_text("policies = {a: lambda x, a=a: 0 * x + a for a in (-0.5, 0.5, 5.0)}")
    flags = "--data", tmp_path / "log.hdf5", "--discount", 0.8, "--steps", 1500, "--hidden", 32, "--layer-norm", True
    flags += "--dynamics-members", 3, "--dynamics-hidden", 32, "--dynamics-steps", 1500
    output = cli("ope", "policy", tmp_path / "rules.py", *flags, "--dynamics-file", tmp_path / "model.npz")
    assert output.out.startswith("Verdict: better") and "auto chose model, because" in output.out
    assert "Dynamics: 1,500/1,500 steps" in output.err and dynamics.load(tmp_path / "model.npz").steps == 1500
    header, _, up, down, wild = output.out[output.out.index("\nrun ") + 1 :].splitlines()[:5]
    assert header.endswith("by fqe") and "rules.py:5.0" in wild
    values = [float(row.split()[place]) for row in (up, down) for place in (1, -1)]
    assert values == pytest.approx([2, 2, -2, -2], abs=0.15)


@pytest.mark.slow
def test_auto_keeps_fqe_where_noise_hides_any_difference(follower):
    reward = follower.steps.reward + np.random.default_rng(1).normal(size=1800).astype(np.float32)
    noisy = dataclasses.replace(follower, steps=follower.steps.replace(reward=reward))
    policies = {str(action): constant(action) for action in (-0.5, 0.5, 5.0)}
    ranking = rank_policies(policies, noisy, SHORT, dynamics=SMALL)
    up = ranking.policies[0]
    assert (ranking.estimator, up.name, list(up.other_estimates)) == ("fqe", "0.5", ["model"])
    assert up.estimate.low < 2 < up.estimate.high and "would have to be under" in ranking.notes[1]


def test_fqes_standard_error_is_that_of_a_regression():
    """With one step and no features, the value of an action is the mean of its 100 rewards."""
    action = 1 * (np.arange(1000) % 10 == 0)
    reward = np.random.default_rng(0).normal(size=1000)
    data = jo.Dataset.from_arrays(np.zeros(1000), action, reward, np.ones(1000))
    [policy] = rank_policies({"rare": np.ones(1000, int)}, data, QUICK, estimator="fqe").policies
    half_width = 1.96 * reward[action == 1].std() / 10
    assert policy.estimate.high - policy.estimate.low == pytest.approx(2 * half_width, rel=0.2)


@pytest.mark.slow
def test_a_network_grows_only_while_held_out_returns_are_predicted_better():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 2000)
    start = fqe.Config(steps=400, hidden=(8,), growth=1)
    sizes = []
    for reward in np.sin(2 * x), rng.normal(size=2000):
        data = jo.Dataset.from_arrays(x, np.zeros(2000, int), reward, np.ones(2000))
        chosen = fqe_size.choose(data, np.arange(2000) % 4 == 0, start, 0, None).config
        sizes.append(chosen.steps * chosen.hidden[0])
    assert sizes == [6400, 3200]


@pytest.mark.slow
def test_ratios_give_the_exact_value_of_a_finite_horizon():
    data = dataclasses.replace(MDP.simulate(UNIFORM, 3000, time_limit=4), behavior_log_prob=None)
    config = dataclasses.replace(QUICK, discount=1.0)
    good, _ = rank_policies(POLICIES, data, config, estimator="dice", dice="gradient", horizon=4).policies
    assert (good.estimate.value, good.other_estimates["drl"]) == pytest.approx([exact(GOOD, 1, 4)] * 2, abs=0.08)
    with pytest.raises(jo.InputError, match="no episode reaches --horizon"):
        rank_policies(POLICIES, data, config, estimator="dice", horizon=5)


def test_what_an_estimator_cannot_do_is_refused(follower):
    with pytest.raises(jo.InputError, match="one of auto, fqe, wdr, dice, drl, model, direct, not 'FQI'"):
        rank_policies({"a": constant(0.4)}, follower, estimator="FQI")
    with pytest.raises(jo.InputError, match="rule is a column of actions"):
        rank_policies({"rule": np.zeros(1800)}, follower, estimator="model")


@pytest.mark.slow
def test_smoothing_gives_a_deterministic_policy_a_density(follower):
    with pytest.raises(jo.InputError, match="no importance weights"):
        rank_policies({"a": constant(0.4)}, follower, estimator="wdr")
    ranking = rank_policies({"a": constant(0.4)}, follower, SHORT, smoothing=0.2, dynamics=SMALL)
    [policy] = ranking.policies
    assert "the importance weights collapse" in ranking.notes[1]
    assert (policy.estimate.value, policy.other_estimates["wdr"]) == pytest.approx((1.6, 1.6), abs=0.15)


def test_a_short_fit_says_that_it_has_not_converged(follower):
    [policy] = rank_policies(
        {"a": constant(0.5)}, follower, fqe.Config(steps=60, hidden=(4,)), estimator="fqe"
    ).policies
    assert "not converged" in " ".join(policy.diagnostics.warnings)
    with pytest.raises(jo.InputError, match="--discount below 1"):
        rank_policies({"a": constant(0.5)}, follower, fqe.Config(discount=1.0))


@pytest.mark.slow
def test_the_command_ranks_stored_runs(cli, tmp_path, data_file):
    jo.save_dataset(MDP.simulate(UNIFORM, 2000), tmp_path / "log.hdf5")
    for name, table in TABLES.items():
        jo.train("bc", MDP.simulate(table, 300), tmp_path / name, {"hidden": (8,), "actor_lr": 0.01}, steps=300)
    command = "ope", "policy", tmp_path / "poor", tmp_path / "good", "--discount", 0.9, "--steps", 600, "--hidden", 16
    command += "--dynamics-members", 3, "--dynamics-hidden", 16, "--dynamics-steps", 500
    found = cli.json(*command, "--data", tmp_path / "log.hdf5", "--plot", tmp_path / "ranking.png")
    assert [run["path"] for run in found["ranking"]] == [str(tmp_path / name / "seed-0") for name in ("good", "poor")]
    assert found["estimator"] == "wdr" and (tmp_path / "ranking.png").exists()
    assert found["ranking"][0]["low"] < MDP.value(BEST, 0.9) < found["ranking"][0]["high"]
    assert "data.npz" in cli.error(*command, "--data", data_file)


@pytest.mark.parametrize("cells", [500_000, 0])
def test_weighted_dr_without_padding_is_the_padded_one(cells, monkeypatch):
    monkeypatch.setattr(unpadded, "_FEW_CELLS", cells)
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(1, 4, 200), 60)
    last = np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)
    data = jo.Dataset.from_arrays(*np.zeros((3, len(last))), last)
    reward, log_ratio, q, v = 0.3 * rng.normal(size=(4, len(last)))
    log_ratio[:50:7] = -np.inf
    rows = np.minimum(data.episode_starts[:, None] + np.arange(60), len(last) - 1)
    log = sequential.DensityLog(*(x[rows] for x in (reward, 0 * q, log_ratio, q, v)), lengths)
    with float64():
        expected = intervals.t_interval(sequential.wdr.statistic(log, 0.9))
    statistic = unpadded.Weights(log_ratio, data).wdr(v, unpadded.residuals(reward, q, v, data, 0.9))
    found = intervals.t_interval(statistic)
    assert found.value == pytest.approx(expected.value, abs=1e-9) and found == pytest.approx(expected, abs=1e-3)
    assert statistic.terms[1][0].shape[1] == (61 if cells else 8 * len(last) // 201 + 1)


@pytest.mark.slow
def test_auto_leaves_weights_that_have_collapsed():
    """With 3 actions at random, hardly any of 300 episodes follows one policy to its end."""
    mdp = random_mdp(states=5, actions=3, ending=0.02)
    best = mdp.optimal_policy(0.9)
    policies = {"best": lambda observation: best[np.asarray(observation)[:, 0].astype(int)]}
    ranking = rank_policies(policies, mdp.simulate(UNIFORM, 300), QUICK, dynamics=SMALL)
    assert ranking.estimator != "wdr" and "the importance weights collapse" in ranking.notes[1]
    assert ranking.verdict.outcome == "better"
    assert ranking.policies[0].estimate.value == pytest.approx(mdp.value(best, 0.9), abs=0.15)
