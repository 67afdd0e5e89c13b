"""Rules learned from one-step logs, from the table to the verdict, in worlds whose best rule is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxrl_offline as jo
from jaxrl_offline.agents import drlearner

COLUMNS = "--observation-columns", "age", "town", "--reward-column", "visit"


def campaign(lift=1.0, rows=6000):
    """The old get more calls and visit more anyway. A call helps only the young, and the young of Ayr most."""
    rng = np.random.default_rng(0)
    age, town = rng.integers(20, 60, rows), rng.choice(["Ayr", "Bath", "Cork"], rows)
    called = rng.random(rows) < special.expit((age - 40) / 15)
    effect = lift * np.where(age < 40, np.where(town == "Ayr", 3, 1), -1)
    visit = age / 10 + called * effect + rng.normal(size=rows)
    return pd.DataFrame({"age": age, "town": town, "action": np.where(called, "Call", "Wait"), "visit": visit}), effect


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, *flags, agent="tree", out="run", how=cli.json):
        table.to_csv("log.csv", index=False)
        return how("train", agent, "--data", "log.csv", *COLUMNS, "--out", out, *flags)

    return run


def test_a_tree_is_a_run_like_any_other(train, cli):
    table, effect = campaign()
    table.loc[::20, "visit"] = np.nan
    [run] = train(table, "--holdout", 0.4)["runs"]
    assert [line.partition(" (")[0] for line in run["rule"]] == ["If age <= 39: Call", "If age > 39: Wait"]
    assert train(table, "--holdout", 0.4, how=cli).out.endswith("\n".join(run["rule"]) + "\n")

    found = cli.json("ope", "policy", "run", "--baseline", "call")
    gain = found["verdict_details"]["gain"]
    assert (found["verdict"], found["episodes"]) == ("better", 2400) and gain["low"] < 0.5 < gain["high"]
    cli("predict", "run", "log.csv", "--out", "advice.csv")
    advice = pd.read_csv("advice.csv")
    assert ((advice.recommended_action == "Call") == (effect > 0)).all() and advice.trained_on.sum() == 3600
    assert cli("export", "run", "--out", "tree.jax").out


@pytest.mark.slow
def test_a_tree_has_an_onnx_form(train, cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    train(campaign()[0])
    cli("export", "run", "--format", "onnx", "--out", "tree.onnx")
    rows = np.float32([[39, 0, 1, 0], [40, 1, 0, 0]])
    assert onnxruntime.InferenceSession("tree.onnx").run(None, {"observation": rows})[0].tolist() == [0, 1]


@pytest.mark.parametrize("agent", ["tree", "drlearner"])
@pytest.mark.slow_except("tree")
def test_no_gain_is_claimed_where_there_is_none(train, cli, agent):
    train(campaign(lift=0)[0], "--holdout", 0.5, agent=agent)
    assert cli.json("ope", "policy", "run")["verdict"] == "undecided"


@pytest.mark.parametrize("agent", ["tree", "drlearner"])
@pytest.mark.parametrize("limit", [{"cost": {"call": 2}}, {"budget": "call=18%"}], ids=["cost", "budget"])
@pytest.mark.slow_except("cost-tree", "budget-tree", "budget-drlearner")
def test_a_cost_or_a_budget_leaves_those_who_gain_most(tmp_path, agent, limit):
    table, effect = campaign()
    data = jo.load_dataset(table, observation_columns=["age", "town"], reward_column="visit")
    called = jo.load_policy(jo.train(agent, data, tmp_path, **limit)[0].path)(table) == "Call"
    assert called.mean() <= 0.18 and np.mean(called == (effect == 3)) > 0.96


def test_a_run_is_judged_net_of_its_costs_and_in_its_own_direction(train, cli):
    table, effect = campaign()
    train(
        table.assign(visit=-table.visit),
        "--less-is-better",
        "--cost",
        "call=1.5",
        "--cost",
        "wait=-0.5",
        "--holdout",
        0.5,
    )
    found = cli.json("ope", "policy", "run", "--baseline", "wait")
    details = found["verdict_details"]
    assert (found["verdict"], details["measure"]) == ("better", "mean visit plus costs")
    assert details["gain"]["low"] < -np.mean(effect == 3) < details["gain"]["high"]
    restated = cli.json("ope", "policy", "run", "--baseline", "wait", "--cost", "Call=1.5")
    assert (
        restated["verdict_details"] == details and "In every value, Call costs 1.5, Wait costs -0.5." in found["notes"]
    )
    assert "cannot say that less" in cli.error("data", "convert", "log.csv", "x.hdf5", *COLUMNS, "--less-is-better")


def test_a_sweep_varies_the_depth(cli, tmp_path):
    campaign()[0].to_csv(tmp_path / "log.csv", index=False)
    flags = "--data", tmp_path / "log.csv", *COLUMNS, "--cost", "call=2", "--out", tmp_path / "runs"
    runs = cli.json("sweep", "tree", *flags, "--grid", "depth=1,2")["runs"]
    assert [max(line.count(" and ") for line in jo.load_policy(run["path"]).rule) for run in runs] == [0, 1]


def test_prices_keep_every_budget(rng):
    preference, budget = rng.normal(size=(1000, 4)) + np.arange(4), np.array([1, 0.5, 0.2, 0.1])
    chosen = (preference - drlearner.prices(preference, budget, np.ones(1000))).argmax(axis=1)
    assert np.bincount(chosen)[1:] / 1000 == pytest.approx(budget[1:], abs=0.01)
    assert (np.bincount(chosen) / 1000 <= budget).all()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--cost", "visit=1"], "no such action. The actions are Call, Wait"),
        ({}, ["--cost", "call"], "--cost takes ACTION=NUMBER"),
        ({}, ["--budget", "call=20"], "shares from 0 to 1"),
        ({}, ["--budget", "call=0.2", "wait=0.5"], "leave one action unlimited"),
        ({"action": lambda t: t.age / 7 + t.visit}, [], "tree needs discrete actions"),
        ({"episode": lambda t: t.index // 4}, [], "tree learns single decisions"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(train, cli, tmp_path, change, flags, message):
    assert message in train(campaign(rows=200)[0].assign(**change), *flags, how=cli.error)
    assert not (tmp_path / "run").exists()


def test_other_agents_refuse_missing_rewards(train, cli):
    table, _ = campaign(rows=200)
    table.loc[4, "visit"] = np.nan
    assert "column visit, row 5" in train(table, "--bandit", agent="cql", how=cli.error)
