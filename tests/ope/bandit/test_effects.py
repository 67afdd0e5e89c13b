"""ope effect, against known effects, closed forms and published studies."""

import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxrl_offline as jo
from jaxrl_offline.experiments.studies import kang_schafer


def study(name):
    """A table of the causaldata package, whose own loader needs statsmodels."""
    if not (package := importlib.util.find_spec("causaldata")):
        pytest.skip("causaldata is not installed")
    [file] = [x for x in Path(package.origin).with_name(name).iterdir() if x.suffix in (".csv", ".dta")]
    return pd.read_csv(file) if file.suffix == ".csv" else pd.read_stata(file)


def clinic(rng, effect, rows=5000):
    """The sicker get more of both drugs, and do worse. The new drug's effect grows with sickness."""
    sick = rng.normal(size=rows)
    chance = special.softmax(sick[:, None] * [0, 0.3, 0.6], axis=1)
    drug = (rng.random((rows, 1)) > chance.cumsum(axis=1)[:, :2]).sum(axis=1)
    effects = effect * np.column_stack([0 * sick, 1 + 0 * sick, 2 + sick])
    score = effects[np.arange(rows), drug] - 2 * sick + rng.normal(size=rows)
    table = {"sick": sick, "drug": np.array(["Placebo", "Old", "New"])[drug], "score": score}
    return pd.DataFrame(table | {"ward": np.where(sick > 0, "b", "a"), "p": chance[np.arange(rows), drug]})


@pytest.fixture
def effects(cli, tmp_path):
    def run(table, *flags, how=cli.json):
        table.to_csv(tmp_path / "log.csv", index=False)
        return how("ope", "effect", tmp_path / "log.csv", "--action", "drug", "--reward", "score", *flags)

    return run


def holds(found, truth):
    return found["low"] < truth < found["high"]


@pytest.mark.parametrize("effect", [0, 1])
def test_each_action_is_compared_with_the_placebo(effects, rng, effect):
    found = effects(clinic(rng, effect), "--context", "sick", "--by", "ward")
    new, old = found["effects"]
    assert (found["baseline"], new["action"], old["action"], found["warnings"]) == ("Placebo", "New", "Old", [])
    assert holds(new, 2 * effect) and holds(old, effect) and new["high"] - new["low"] < 0.25
    assert new["direction"] == ("higher" if effect else "undecided") and not holds(new, new["unadjusted"])
    assert holds(found["pairs"][0], effect)
    by_ward = {"a": 2 - np.sqrt(2 / np.pi), "b": 2 + np.sqrt(2 / np.pi)}
    assert all(holds(x, effect * by_ward[x["name"]]) for x in new["subgroups"])


def test_the_treated_have_an_effect_of_their_own(effects, rng):
    table = clinic(rng, 1)
    new, old = effects(table, "--context", "sick", "--among", "treated")["effects"]
    assert holds(new, 2 + table.sick[table.drug == "New"].mean()) and not holds(new, 2) and holds(old, 1)
    assert new["mean"] == pytest.approx(table.score[table.drug == "New"].mean())


def test_poor_overlap_overall_leaves_the_effect_among_the_treated(effects, rng):
    sick = rng.normal(size=6000)
    drug = rng.random(6000) < 0.4 * (sick > 0.3)
    table = pd.DataFrame({"sick": sick, "drug": drug, "score": drug * sick - sick + rng.normal(size=6000)})
    assert effects(table, "--context", "sick")["warnings"]
    found = effects(table, "--context", "sick", "--among", "treated")
    assert not found["warnings"] and holds(found["effects"][0], sick[drug].mean())
    assert effects(table, "--context", "sick", "--among", "treated", "--baseline", "true")["warnings"]


@pytest.mark.parametrize("among", ["all", "treated"])
def test_a_trial_gets_welchs_interval(rng, among):
    table = pd.DataFrame({"action": np.arange(900) % 3 == 0})
    table["reward"] = table.action + rng.normal(size=900) * np.where(table.action, 2, 1)
    [effect] = jo.ope.analyze_effects(table, among=among).effects
    welch = stats.ttest_ind(table.reward[table.action], table.reward[~table.action], equal_var=False)
    assert effect.estimate[1:] == pytest.approx(tuple(welch.confidence_interval()), abs=0.02)


def test_known_propensities_need_no_context(effects, rng):
    new, _ = effects(clinic(rng, 1), "--propensity", "p", "--baseline", "placebo")["effects"]
    assert holds(new, 2) and new["sensitivity"] is None


def test_clusters_widen_the_interval(rng):
    clinic = np.arange(4000) // 50
    table = pd.DataFrame(
        {"action": clinic % 2, "reward": rng.normal(size=80)[clinic] + rng.normal(size=4000), "c": clinic}
    )
    [effect] = jo.ope.analyze_effects(table, context="none", cluster="c").effects
    means = table.groupby("c").mean()
    welch = stats.ttest_ind(means.reward[means.action == 1], means.reward[means.action == 0], equal_var=False)
    assert effect.estimate[1:] == pytest.approx(tuple(welch.confidence_interval()), abs=0.08)


@pytest.mark.parametrize("among", ["all", "treated"])
def test_sensitivity_finds_the_confounder_that_made_the_effect(rng, among):
    """The hidden factor moves the odds by 2 either way, and it is all of the outcome."""
    hidden = rng.integers(2, size=20_000)
    action = rng.random(20_000) < np.where(hidden, 2 / 3, 1 / 3)
    [effect] = jo.ope.analyze_effects(pd.DataFrame({"action": action, "reward": hidden}), among=among).effects
    odds = [hidden[rows].mean() / (1 - hidden[rows].mean()) for rows in (action, ~action)]
    assert effect.estimate.low > 0
    assert effect.sensitivity.erases_gain == pytest.approx(np.sqrt(odds[0] / odds[1]), rel=0.01)


def test_quitting_smoking_adds_the_published_weight():
    """Hernan and Robins, Causal Inference: What If, have about 3.4 kg, between 2.5 and 4.5."""
    context = ["sex", "race", "age", "smokeintensity", "smokeyrs", "wt71"]
    levels = ["education", "exercise", "active"]
    found = jo.ope.analyze_effects(study("nhefs"), "qsmk", "wt82_71", context=context, categorical=levels)
    assert (found.missing, found.warnings) == (63, ())
    assert found.effects[0].estimate == pytest.approx((3.4, 2.5, 4.5), abs=0.3)


def test_survey_controls_recover_the_training_experiment():
    """The CPS sample hardly overlaps the trainees of LaLonde 1986, whose experiment gives the truth."""
    experiment = study("nsw_mixtape")
    table = pd.concat([experiment[experiment.treat == 1], study("cps_mixtape")]).drop(columns="data_id")
    found = jo.ope.analyze_effects(table, "treat", "re78", context="*", among="treated")
    [effect] = found.effects
    assert not found.warnings and found.clusters is None and effect.unadjusted < -8000
    assert effect.estimate.low < np.diff(experiment.groupby("treat").re78.mean()) < effect.estimate.high


def test_the_page_takes_no_side_unless_told(effects, cli, rng, tmp_path):
    table = clinic(rng, 1, 1500).replace({"Old": "<b>New", "New": "<b>New"})
    page = tmp_path / "page.html"
    text = effects(table, "--context", "sick", "--html", page, "--plot", tmp_path / "plot.png", how=cli).out
    assert text.startswith("drug = <b>New, in place of Placebo, raises the mean score of all 1,500 rows by 1.")
    assert '<header class="plain">' in page.read_text() and "<b>New" not in page.read_text()
    effects(table, "--context", "sick", "--html", page, "--overwrite", "--less-is-better")
    assert '<header class="worse">' in page.read_text()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--baseline", "aspirin"], "is not among drug's New, Old, Placebo"),
        ({"drug": "Old"}, [], "2 to 50 actions, and drug has 1"),
        ({"drug": lambda t: t.sick}, [], "Put amounts into a few bands"),
        ({"drug": lambda t: t.drug.where(t.index != 3)}, [], "column drug, row 4 (line 5)"),
        ({"score": lambda t: t.score.where(t.drug != "Old")}, [], "no row with drug = Old has a score"),
        ({}, ["--by", "drug"], "cannot make subgroups"),
        ({}, ["--propensity", "p", "--among", "treated"], "Leave out --propensity"),
    ],
)
def test_bad_input_is_named(effects, cli, rng, change, flags, message):
    assert message in effects(clinic(rng, 1, 300).assign(**change), "--context", "ward", *flags, how=cli.error)


@pytest.mark.parametrize(
    "barred",
    [lambda x: x[0] > 0.96, lambda x: abs(x[0] - 0.4) < 0.02, lambda x: (x[0] > 0.8) & (x[1] > 0.75)],
    ids=["cut-off", "band", "corner"],
)
def test_a_few_rows_that_could_never_be_treated_void_every_analysis(rng, barred):
    x = rng.random((2, 3000))
    action = (rng.random(3000) < 0.5) & ~barred(x)
    table = pd.DataFrame({"x0": x[0], "x1": x[1], "action": action, "reward": 10 * barred(x) + rng.normal(size=3000)})
    [effect] = jo.ope.analyze_effects(table, context="x*").effects
    assert "no row stands for" in effect.warnings[0] and effect.diagnostics.unsupported_mass > 0.02
    assert jo.ope.analyze_mean(table.assign(reward=table.reward.where(action)), "reward", context="x*").warnings
    log = jo.estimators.bandit.Log(1 * action, table.reward, None, None)
    assert jo.ope.analyze_bandit(log, x.T, candidates={"all": np.ones(3000)}).verdict.outcome == "untrusted"
    rules = {"all": np.ones(3000, int)}
    data = jo.Dataset.from_arrays(x.T, 1 * action, table.reward, np.ones(3000))
    assert jo.ope.rank_policies(rules, data).verdict.outcome == "untrusted"


def test_a_trial_of_a_few_schools_is_judged_by_its_schools(rng):
    school = np.arange(1280) // 80
    table = pd.DataFrame(
        {"s": school, "action": school % 2, "reward": rng.normal(size=16)[school] + rng.normal(size=1280)}
    )
    assert jo.ope.analyze_effects(table, context="none").clusters == 16


def test_subgroups_are_adjusted_for(rng):
    town = rng.integers(2, size=3000)
    table = pd.DataFrame(
        {"town": town, "action": rng.random(3000) < 0.2 + 0.6 * town, "reward": 3 * town + rng.normal(size=3000)}
    )
    [effect] = jo.ope.analyze_effects(table, context="none", by="town").effects
    assert not effect.warnings and abs(effect.estimate.value) < 0.15 < 1.5 < effect.unadjusted


def test_a_baseline_that_merely_comes_first_is_said_to(effects, cli, rng, tmp_path):
    table = clinic(rng, 1, 600).replace({"Old": "Blue", "New": "Blue", "Placebo": "Red"})
    text = effects(table, "--context", "sick", "--less-is-better", "--html", tmp_path / "page.html", how=cli).out
    assert "Blue is the baseline only because" in text and '"better"' not in (tmp_path / "page.html").read_text()
    assert effects(table.replace({"Red": "Usual care"}), "--context", "sick")["baseline"] == "Usual care"
    assert "--propensity" in effects(table.rename(columns={"p": "propensity"}), "--context", "none", how=cli.error)


def test_intervals_allow_for_confounding_that_dwarfs_the_noise():
    """Kang and Schafer's covariates, with their response as a treatment that does nothing."""
    held = []
    for seed in range(20):
        z = np.random.default_rng(seed).normal(size=(1000, 4))
        outcome = z @ [27.4, 13.7, 13.7, 13.7] + np.random.default_rng([seed, 1]).normal(size=1000)
        table = kang_schafer.draw(seed).assign(reward=outcome, action=lambda x: x.y.notna())
        _, low, high = jo.ope.analyze_effects(table, context="x*").effects[0].estimate
        held.append(low < 0 < high)
    assert np.mean(held) >= 0.8  # 95% less 3 standard errors
