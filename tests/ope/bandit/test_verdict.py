"""The verdict of ope bandit, in logs whose truth is known."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import jaxrl_offline as jo
from jaxrl_offline.estimators import bandit
from jaxrl_offline.ope import analyze_bandit


@pytest.fixture
def judge(cli, tmp_path):
    def run(columns, *flags, how=cli.json):
        pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
        return how("ope", "bandit", tmp_path / "log.csv", *flags)

    return run


def trial(rows=4000, lift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=rows)
    reward = 1.0 * (rng.random(rows) < 0.3 + lift * action)
    return {"action": action, "reward": reward, "propensity": 0.5, "target_action": 1}


def confounded(seed=0):
    rng = np.random.default_rng(seed)
    age = rng.uniform(18, 80, 10_000)
    middle = (age > 35) & (age < 58)
    action = rng.random(10_000) < 0.2 + 0.6 * middle
    return {"age": age, "action": action, "reward": rng.random(10_000) < 0.2 + 0.27 * middle, "target_action": 1}


@pytest.mark.parametrize(("lift", "outcome"), [(0.1, "better"), (-0.1, "worse"), (0.0, "undecided")])
def test_the_verdict_comes_first(judge, cli, lift, outcome):
    found = judge(trial(lift=lift))
    assert next(iter(found.items())) == ("verdict", outcome)
    assert found["verdict_details"]["gain"]["low"] < lift / 2 < found["verdict_details"]["gain"]["high"]
    text = judge(trial(lift=lift), how=cli).out
    assert text.startswith(f"Verdict: {outcome}.") and ("more rows" in text) == (outcome == "undecided")


def test_the_trees_add_nothing_to_the_json_of_a_fresh_process(tmp_path):
    """LightGBM prints a remark on categories of many levels, unless an earlier fit has silenced it."""
    pd.DataFrame(trial() | {"shop": np.arange(4000) % 400}).to_csv(tmp_path / "log.csv", index=False)
    flags = "--context", "shop", "--categorical", "shop", "--json"
    command = [sys.executable, "-m", "jaxrl_offline", "ope", "bandit", tmp_path / "log.csv", *flags]
    assert json.loads(subprocess.check_output(command))["verdict"] == "undecided"


def test_trees_mend_a_bent_confounder_and_a_linear_model_is_caught(judge):
    flags = "--fit-propensity", "--context", "age"
    found = judge(confounded(), *flags)
    assert found["verdict"] == "undecided" and found["estimates"]["dr"]["value"] == pytest.approx(0.3, abs=0.02)
    assert found["lower_bound"] is None and found["estimates"]["ips"]["low"] is None
    linear = judge(confounded(), *flags, "--models", "linear")
    assert linear["verdict"] == "untrusted" and "age" in linear["warnings"][-1]


def test_a_missing_confounder_is_caught_if_the_candidate_or_the_subgroups_use_it(judge):
    log = confounded()
    assert judge(log | {"decade": log["age"] // 10}, "--fit-propensity", "--by", "decade")["verdict"] == "untrusted"
    log["target_action"] = (log["age"] > 35) & (log["age"] < 58)
    assert judge(log, "--fit-propensity")["verdict"] == "untrusted"


def test_the_reported_confounder_is_no_stronger_than_the_one_that_made_the_gain(judge):
    found = judge(confounded(), "--fit-propensity")
    # Being middle-aged raises the odds of a call from 0.73 overall to 4.
    assert found["verdict"] == "better"
    assert 1 < found["sensitivity"]["erases_verdict"] < found["sensitivity"]["erases_gain"] < 4 / 0.73


def test_clusters_count_as_single_rows(judge):
    once = trial(400, lift=0.1)
    copies = pd.DataFrame(once | {"User ID": [f"u{i}" for i in range(400)]}).loc[np.repeat(range(400), 10)]
    fixed = {"reward_hat_0": 0.3, "reward_hat_1": 0.4}
    expected = judge(once | fixed)["verdict_details"]["gain"]
    for flags in ["--cluster", "user id"], []:
        found = judge(copies.assign(**fixed), *flags)
        assert found["verdict_details"]["gain"] == pytest.approx(expected) and found["clusters"] == 400
    assert "--cluster user_id" in found["notes"][0]
    naive = judge(copies.assign(**fixed), "--cluster", "none")["verdict_details"]["gain"]
    assert naive["high"] - naive["low"] == pytest.approx((expected["high"] - expected["low"]) / 10**0.5, rel=0.03)


def test_an_id_whose_rows_are_independent_only_draws_a_hint(judge):
    found = judge(trial() | {"customer": np.arange(4000) % 300})
    assert found["clusters"] is None and "pass --cluster customer" in found["notes"][0]


def test_candidates_and_subgroups_on_a_page_where_names_stay_text(judge, tmp_path):
    north = np.arange(8000) % 2 == 0
    log = trial(8000, lift=np.where(north, 0.2, -0.2))
    log |= {"region": np.where(north, "<b>North", "South"), "rule_all": 1, "rule_<i>": 1 * north, "rule_none": 0}
    found = judge(log, "--candidates", "RULE_*", "--by", "region", "--html", tmp_path / "page.html")
    assert (found["verdict"], found["candidates"][0]["name"], len(found["candidates"])) == ("better", "rule_<i>", 3)
    assert [(x["name"], x["rows"], x["verdict"]) for x in found["subgroups"]] == [
        ("<b>North", 4000, "better"),
        ("South", 4000, "better"),
    ]
    assert np.mean([x["gain"]["value"] for x in found["subgroups"]]) == pytest.approx(
        found["candidates"][0]["gain"]["value"]
    )
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;North" in page and "<i>" not in page and "Overlap" in page

    always = judge(log, "--by", "region")
    assert [x["verdict"] for x in always["subgroups"]] == ["better", "worse"]


def test_subgroups_allow_for_their_number():
    false_alarms = 0
    for seed in range(40):
        log = trial(8000, seed=seed)
        inputs = bandit.Log(log["action"], log["reward"], np.full(8000, 0.5), None, np.full((8000, 2), 0.3))
        found = analyze_bandit(inputs, candidates={"all": np.ones(8000)}, by=np.arange(8000) % 10, resamples=40)
        false_alarms += any(group.verdict.outcome != "undecided" for group in found.subgroups)
    assert false_alarms <= 5  # 16 without the allowance


@pytest.mark.parametrize("target", [0.05, 0.5, 1.02])
def test_the_kernel_is_a_density_on_the_logged_range(target):
    grid = np.linspace(0, 1, 2001)
    density = np.asarray(bandit.kernel_density(grid, np.full(2001, target), 0.1, 0.0, 1.0))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(
        density, stats.truncnorm.pdf(grid, -target / 0.1, (1 - target) / 0.1, target, 0.1), atol=1e-4
    )


def test_prices_are_continuous_and_a_menu_of_them_needs_a_flag(judge, cli):
    rng = np.random.default_rng(0)
    price = rng.uniform(5, 15, 20_000).round(2)
    log = {"action": price, "reward": price * (rng.random(20_000) < 1 - price / 20), "propensity": 0.1}
    found = judge(log | {"mid": 10, "low": 6.5, "unseen": 40}, "--candidates", "mid", "low", "unseen")
    values = {x["name"]: x["value"] for x in found["candidates"]}
    assert (values["mid"], values["low"]) == pytest.approx((5, 4.3875), abs=0.25)
    assert (found["verdict"], found["verdict_details"]["candidate"]) == ("better", "mid")

    menu = trial(lift=0.1)
    menu |= {"action": np.where(menu["action"], "9.90", "4.5"), "target_action": "9.9"}
    assert "--action-type" in judge(menu, how=cli.error)
    assert (
        judge(menu, "--action-type", "discrete")["verdict_details"]["gain"]
        == judge(trial(lift=0.1))["verdict_details"]["gain"]
    )


class Constant:
    def fit(self, features, outcome):
        self.mean = outcome.mean()

    def predict(self, features):
        return np.full(len(features), self.mean)


def test_a_model_of_ones_own():
    log = trial(lift=0.1)
    inputs = bandit.Log(log["action"], log["reward"], np.full(4000, 0.5), np.tile([0, 1], (4000, 1)))
    found = analyze_bandit(inputs, reward_model=Constant())
    assert found.estimates["dm"].value == pytest.approx(log["reward"].mean()) and "Constant" in found.notes[1]
    with pytest.raises(jo.InputError, match=r"either log\.target_probs or candidates"):
        analyze_bandit(inputs, candidates={"a": np.ones(4000)})


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        (
            {"user": ["a", ""] * 300},
            ["--cluster", "user"],
            "column user, row 2 (line 3): an empty cell names no cluster",
        ),
        ({"rule": ["1", "n/a"] * 300}, ["--candidates", "rule"], "column rule, row 2"),
        ({"x": range(600)}, ["--by", "x"], "600 subgroups"),
        ({}, ["--by", "reward"], "not known before the action"),
        ({}, ["--candidates", "rule_*"], "no column matches"),
        ({}, ["--bandwidth", 1], "only for continuous actions"),
        ({}, ["--html", "log.csv"], "ends in .html"),
    ],
)
def test_bad_input_is_named(judge, cli, changes, flags, message):
    assert message in judge(trial(600) | changes, *flags, how=cli.error)
