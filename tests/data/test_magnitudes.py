"""No result may hang on one cell, on a unit, or on rounding."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.data.checks import magnitudes
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem

TINY = {"hidden": (8,)}


def doses(rows=5000):
    x = np.random.default_rng(0).uniform(-1, 1, rows)
    return pd.DataFrame({"obs_0": x, "action": 0.8 * x, "reward": x**2})


def choices(rows=2000):
    """The better action is the first feature's sign."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    action = rng.integers(2, size=rows)
    reward = (action == (x > 0)) + rng.normal(0, 0.3, rows)
    return pd.DataFrame({"obs_0": x, "action": action, "reward": reward, "propensity": 0.5})


@pytest.mark.parametrize("column", ["action", "obs_0"])
@pytest.mark.parametrize("value", [9999, -999])
def test_a_stray_cell_is_refused_by_its_row(cli, tmp_path, column, value):
    table = doses()
    table.loc[1233, column] = value
    table.to_csv(tmp_path / "log.csv", index=False)
    error = cli.error("train", "bc", "--data", tmp_path / "log.csv", "--out", tmp_path / "run")
    assert f"log.csv: column {column}, row 1234: {value}" in error


@given(st.integers(0, 10**6), st.sampled_from(["lognormal", "t", "pareto", "rare flag", "mostly zero"]))
def test_an_honest_tail_has_no_stray_cell(seed, kind):
    rng = np.random.default_rng(seed)
    values = {
        "lognormal": rng.lognormal(0, 2, 5000),
        "t": rng.standard_t(2, 5000),
        "pareto": rng.pareto(2, 5000),
        "rare flag": 1000.0 * (rng.random(5000) < 0.001),
        "mostly zero": rng.lognormal(3, 1, 5000) * (rng.random(5000) < 0.01),
    }[kind]
    assert magnitudes.stray_cell(values[:, None]) is None


def test_a_column_that_is_zero_but_for_rounding_moves_no_action(tmp_path):
    jo.train("bc", doses().assign(obs_1=np.sin(np.pi * np.arange(5000))), tmp_path, TINY, steps=5)
    at_zero, other_estimates = jo.load_policy(tmp_path)([[0.3, 0], [0.3, 1e-9]])
    np.testing.assert_allclose(at_zero, other_estimates, atol=1e-6)


@pytest.mark.parametrize("column, offset", [("reward", 1e9), ("obs_0", 1.7e9)])
def test_what_float32_cannot_hold_is_refused(column, offset):
    table = doses().assign(**{column: offset + 60 * np.linspace(0, 1, 5000)})
    with pytest.raises(jo.InputError, match=f"{column} lies near .* Subtract {offset:.0f}"):
        jo.load_dataset(table)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_large_or_constant_reward_gives_no_gain(cli, tmp_path, noise):
    reward = 1e9 + 0.1 + noise * np.random.default_rng(1).normal(10, 3, 2000)
    choices().assign(reward=reward, rule=1).to_csv(tmp_path / "log.csv", index=False)
    judged = tmp_path / "log.csv", "--candidates", "rule"
    assert cli.json("ope", "bandit", *judged)["verdict"] == ("undecided" if noise else "untrusted")
    if not noise:
        assert cli.json("ope", "policy", "--data", *judged, "--steps", 50, "--hidden", 4)["verdict"] == "untrusted"


def test_the_policy_is_the_same_in_any_unit_of_reward(tmp_path):
    x = np.linspace(-2, 2, 101)[:, None]
    values = []
    for unit in 1e-4, 1e3:
        table = choices().assign(reward=lambda log, unit=unit: unit * log.reward)
        jo.train("ensemble", table, tmp_path / str(unit), TINY | {"critics": 2, "critic_lr": 0.01}, steps=200)
        policy = jo.load_policy(tmp_path / str(unit))
        assert np.mean(policy(x) == (x[:, 0] > 0)) > 0.9
        values.append(policy.q_values(x, np.ones(101, int)) / unit)
    np.testing.assert_allclose(*values, atol=0.02)


def test_a_preset_and_a_given_scale_keep_the_rewards_as_they_say():
    from jaxrl_offline.experiments.benchmarks import presets

    data = jo.load_dataset(choices().assign(reward=lambda log: 1000 * log.reward))
    assert Problem.create(data, Options(reward_scale=2)).reward_transform == (2, 0)
    assert Problem.create(data, Options()).reward_transform[0] < 0.01
    assert presets.preset("iql", "hopper-medium-v2").keywords["reward_scale"] == 1
