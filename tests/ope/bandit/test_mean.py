"""ope mean, and missing rewards in ope bandit, where the missing values are known to the test."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxrl_offline as jo
from jaxrl_offline.estimators import diagnostics, missing_data


@pytest.fixture
def survey(rng):
    """The old and the northerners earn more, and answer less."""
    table = pd.DataFrame({"age": rng.integers(18, 80, 4000), "region": rng.choice(["North", "South"], 4000)})
    income = 20 + 0.5 * table.age + 10 * (table.region == "North") + 5 * rng.normal(size=4000)
    answers = rng.random(4000) < special.expit(2.5 - 0.04 * table.age - (table.region == "North"))
    return table.assign(income=income.where(answers)), income


def test_the_mean_is_that_of_all_rows(cli, survey, tmp_path):
    table, income = survey
    table.to_csv(tmp_path / "survey.csv", index=False, sep=";", decimal=",", na_rep="NA")
    flags = tmp_path / "survey.csv", "--outcome", "Income", "--context", "age", "--context", "region", "--by", "region"
    found = cli.json("ope", "mean", *flags, "--html", tmp_path / "mean.html", "--plot", tmp_path / "mean.png")
    assert found["estimates"]["naive"]["value"] == pytest.approx(table.income.mean()) and not found["warnings"]
    assert table.income.mean() < income.mean() - 3 and found["missing"] == table.income.isna().sum()
    assert found["estimates"]["dr"]["value"] == pytest.approx(income.mean(), abs=0.3)
    truths = income.groupby(table.region).mean()
    assert all(x["low"] < truths[x["name"]] < x["high"] for x in found["subgroups"])
    assert "The mean income of all 4,000 rows is" in (tmp_path / "mean.html").read_text()
    assert cli("ope", "mean", *flags).out.startswith("The mean income of all 4,000 rows is 49.")


def test_with_nothing_missing_it_is_the_plain_mean(rng):
    outcome = rng.normal(size=500)
    value, low, high = jo.ope.analyze_mean(pd.DataFrame({"y": outcome}), "y").estimates["dr"]
    assert value == pytest.approx(outcome.mean())
    assert (low, high) == pytest.approx(stats.ttest_1samp(outcome, 0).confidence_interval(), abs=0.01)


def test_a_weighted_sample_stands_for_the_whole(survey, rng):
    table, income = survey
    chance = np.where(table.region == "North", 0.25, 1)
    sample = table.assign(w=1 / chance)[rng.random(4000) < chance]
    found = jo.ope.analyze_mean(sample, "income", context=["age", "region"], weight="w")
    assert found.rows == len(sample) and found.estimates["dr"].value == pytest.approx(income.mean(), abs=0.7)


def test_rows_unlike_any_that_answered_void_the_mean(survey):
    table, _ = survey
    table.loc[table.age > 65, "income"] = np.nan
    assert jo.ope.analyze_mean(table, "income", context=["age", "region"]).warnings


def test_an_estimate_beyond_the_outcomes_is_flagged(caplog):
    assert not diagnostics.outside_range(3.0, np.array([1, np.nan, 3]))
    outcome, observed = np.linspace(0, 1, 400), np.arange(400) % 2 == 1
    log = missing_data.Log(outcome, observed, np.where(outcome == 1, 1e-4, 0.5), np.full(400, 0.5))
    assert missing_data.dr(missing_data.fit(log, None)) > 1 and "outside the outcomes' range" in caplog.text


@pytest.mark.parametrize("form", [pd.DataFrame, pd.DataFrame.to_numpy, lambda table: table.to_dict("list")])
def test_fit_takes_text_and_agrees_with_the_command(survey, form):
    table, income = survey
    log = missing_data.fit(missing_data.Log(table.income, table.income.notna()), form(table[["age", "region"]]))
    assert float(missing_data.dr(log)) == pytest.approx(income.mean(), abs=0.3)
    by_command = jo.ope.analyze_mean(table, "income", context=["age", "region"]).estimates["dr"]
    assert float(missing_data.dr(log)) == pytest.approx(by_command.value, abs=0.05)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda y: y, [], "name with --context"),
        (lambda y: y * np.nan, ["--context", "age"], "column income is empty"),
        (lambda y: y.fillna(-9999), ["--context", "age"], "code for a missing reward. Empty such cells"),
        (lambda y: y.fillna(-9), ["--context", "age"], "code for a missing outcome"),
        (lambda y: (y / 20).round().fillna(99), ["--context", "age"], "code for a missing outcome"),
        (lambda y: y * 0 + 1, ["--context", "age"], "If it means 0, fill in the 0"),
        (lambda y: y.astype(object).where(y.index != 6, "refused"), ["--context", "age"], "income, row 7 (line 8)"),
        (lambda y: y, ["--context", "income"], "income cannot be context"),
    ],
)
def test_bad_input_is_named(cli, survey, tmp_path, change, flags, message):
    survey[0].assign(income=change(survey[0].income)).to_csv(tmp_path / "survey.csv", index=False)
    assert message in cli.error("ope", "mean", tmp_path / "survey.csv", "--outcome", "income", *flags)


@pytest.mark.parametrize(("lift", "verdict"), [(0.0, "undecided"), (0.5, "better")])
def test_ope_bandit_weights_for_rewards_that_one_action_loses(cli, rng, tmp_path, lift, verdict):
    health, action = rng.normal(size=6000), rng.integers(2, size=6000)
    reward = health + lift * action + rng.normal(size=6000)
    stays = rng.random(6000) < np.where(action, special.expit(1 + health), 0.95)
    log = {"health": health, "action": action, "reward": np.where(stays, reward, np.nan), "target_action": 1}
    pd.DataFrame(log | {"propensity": 0.5}).to_csv(tmp_path / "log.csv", index=False)
    found = cli.json("ope", "bandit", tmp_path / "log.csv", "--context", "health")
    assert reward[stays & (action == 1)].mean() > lift + 0.2
    assert found["verdict"] == verdict and found["lower_bound"] is None
    assert found["estimates"]["dr"]["low"] < lift < found["estimates"]["dr"]["high"]
    assert found["behavior"]["value"] == pytest.approx(reward.mean(), abs=0.04)
    assert "name with --context" in cli.error("ope", "bandit", tmp_path / "log.csv")


def test_a_price_of_99_is_no_code(rng):
    price = rng.choice([0, 19, 29, 99], 300)
    assert jo.ope.analyze_mean(pd.DataFrame({"y": price}), "y").estimates["dr"].value == pytest.approx(price.mean())
