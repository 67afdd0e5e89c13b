"""Baselines, pairs, costs and the direction of the outcome, which ope bandit and ope policy must agree on."""

import numpy as np
import pandas as pd
import pytest
from judging import GOOD, MDP, UNIFORM, exact

import jaxrl_offline as jo
from jaxrl_offline.estimators import gains
from jaxrl_offline.ope import repeated_ids


@pytest.fixture(params=["bandit", "policy"])
def judge(request, cli, rng, tmp_path):
    """Mail adds 1 to the spend of the young, and 0 to that of the others. They are half of the rows.

    The noise cancels at each age and action, so the log's own means are the true ones.
    """
    row = rng.permutation(4000)
    age, action = 20 + row // 100, np.where(row % 4 < 2, "Mail", "Nothing")
    noise = rng.normal(size=2000)[row // 2] * (-1) ** row
    log = {"age": age, "action": action, "spend": (action == "Mail") * (age < 40) + noise}
    rules = {"rule_young": np.where(age < 40, "Mail", "Nothing"), "rule_old": np.where(age < 40, "Nothing", "Mail")}
    pd.DataFrame(log | rules | {"everyone": "Mail", "propensity": 0.5}).to_csv(tmp_path / "log.csv", index=False)
    start = {
        "bandit": [tmp_path / "log.csv", "--reward", "spend", "--context", "age"],
        "policy": ["--data", tmp_path / "log.csv", "--reward-column", "spend", "--observation-columns", "age"],
    }

    def run(*flags, how=cli.json):
        return how("ope", request.param, *start[request.param], "--candidates", "rule_*", *flags)

    return run


def verdict_of(found, truth):
    details = found["verdict_details"]
    assert details["gain"]["low"] < truth < details["gain"]["high"]
    return found["verdict"], details["candidate"], details["baseline"]


def test_a_rule_that_beats_the_log_need_not_beat_mailing_everyone(judge):
    assert verdict_of(judge(), 0.25) == ("better", "rule_young", "the logging policy")
    assert verdict_of(judge("--baseline", "everyone"), 0) == ("undecided", "rule_young", "everyone")
    assert verdict_of(judge("--baseline", "mail"), 0) == ("undecided", "rule_young", "always Mail")
    assert verdict_of(judge("--baseline", "Rule Young"), -0.5) == ("worse", "rule_old", "rule_young")


def test_costs_count_for_every_policy(judge):
    assert verdict_of(judge("--baseline", "Mail", "--cost", "Mail=0.4"), 0.2)[:2] == ("better", "rule_young")
    assert verdict_of(judge("--cost", "Mail=2", "--less-is-better", "--baseline", "Mail"), -1.5)[0] == "better"


def test_less_is_better_turns_the_verdict_and_keeps_the_sign(judge):
    found = judge("--less-is-better")
    assert verdict_of(found, -0.25)[:2] == ("better", "rule_old")
    assert found["behavior"]["low"] < 0.25 < found["behavior"]["high"]
    [pair] = found["pairs"]
    assert (pair["one"], pair["other"]) == ("rule_old", "rule_young") and pair["low"] < -0.5 < pair["high"]


def test_the_report_says_what_the_policy_does_and_what_it_ties_with(judge, cli, tmp_path):
    text = judge("--candidates", "everyone", "--html", tmp_path / "page.html", how=cli).out
    page = (tmp_path / "page.html").read_text()
    for report in text, page:
        assert "mean spend" in report and "of the 4,000 rows" in report and " minus rule_old" in report
        assert "cannot tell rule_young from everyone" in report or "cannot tell everyone from rule_young" in report
        assert not any(word in report for word in ("episode", "discount", "observation["))
    assert "age squared" in page


def test_a_baseline_must_exist_and_be_supported(judge, cli):
    assert "--baseline everybody is n" in judge("--baseline", "everybody", how=cli.error)
    assert "no such action" in judge("--cost", "post=1", how=cli.error)


def test_an_unsupported_baseline_voids_the_verdict(rng):
    action = rng.integers(2, size=2000)
    log = jo.estimators.bandit.Log(action, action + rng.normal(size=2000), np.full(2000, 0.5), None)
    candidates = {"one": np.ones(2000), "never logged": np.full(2000, 2)}
    verdict = jo.ope.analyze_bandit(log, candidates=candidates, baseline="never logged").verdict
    assert verdict.outcome == "untrusted" and verdict.causes[0].startswith("for never logged")


@pytest.mark.quick_compilation
def test_episodes_are_compared_with_a_baseline_too():
    data = MDP.simulate(UNIFORM, 1500, time_limit=3)
    tables = {"good": GOOD, "first": 0.7 * np.eye(3)[[0] * len(GOOD)] + 0.1}
    policies = {name: lambda x, own=own: own[np.asarray(x, int).ravel()] for name, own in tables.items()}
    config = jo.estimators.fqe.Config(steps=100, discount=0.9)
    verdict = jo.ope.rank_policies(policies, data, config, estimator="wdr", horizon=3, baseline="first").verdict
    assert verdict.gain.low < exact(GOOD, 0.9, 3) - exact(tables["first"], 0.9, 3) < verdict.gain.high


def test_the_correction_for_picking_never_enlarges_a_loss():
    spread = gains.Spread(np.array([-15.0, -17, -20]), 100 * np.eye(3), 1000)
    assert gains.compare(spread).gain.value == -15
    assert gains.compare(spread._replace(value=spread.value + 30)).gain.value < 12


def test_sorting_by_action_makes_no_column_an_id(rng):
    action, age = np.repeat([0, 1], 1000), rng.integers(30, size=2000)
    assert repeated_ids.find_repeated_id({"age": age}, age + rng.normal(size=2000), action) is None
