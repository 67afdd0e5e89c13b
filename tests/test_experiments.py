"""Each experiment's claim, at a size that runs in seconds."""

import numpy as np
import pytest
from scipy import stats

import jaxrl_offline as jo
from jaxrl_offline.experiments.benchmarks import snapshots
from jaxrl_offline.experiments.studies import selection, tuning
from jaxrl_offline.ope import judge_policies
from jaxrl_offline.reports.figures import figure


@pytest.fixture
def reproduce(cli, tmp_path):
    def run(name, *flags):
        tables = cli.json("reproduce", name, "--out", tmp_path, *flags)["tables"]
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return tables.values()

    return run


def test_dr_is_biased_only_when_both_models_are_wrong(reproduce):
    _, (*right, wrong) = reproduce("double-robustness", "--repeats", 5000)
    assert all(abs(cell["dr bias"]) <= 3 * cell["dr standard error"] + 1e-6 for cell in right)
    assert wrong["dr predicted bias"] == pytest.approx((15 * (1 / 0.85 - 1) * 5 + 5 * (0.4 / 0.85 - 1) * 30) / 20)
    assert wrong["dr bias"] == pytest.approx(wrong["dr predicted bias"], abs=3 * wrong["dr standard error"])


def test_dr_beats_ips_without_bias_on_a_classification_set(reproduce, tmp_path):
    x = np.random.default_rng(0).normal(size=(800, 3))
    label = np.argmax(x + 0.5 * np.random.default_rng(1).gumbel(size=x.shape), axis=1)
    np.savetxt(tmp_path / "toy.csv", np.column_stack([x, label]), delimiter=",", header="a,b,c,label", comments="")
    [bias], [rmse] = reproduce("dudik2011", "--data-dir", tmp_path, "--sets", "toy", "--repeats", 200)
    assert bias["largest z of ips, dr"] < 3 and rmse["dr ours"] < rmse["ips"] < rmse["dm ridge"]


def test_dr_beats_ips_on_a_uci_set(reproduce, shared):
    [bias], [rmse] = reproduce("dudik2011", "--data-dir", shared / "data/uci", "--sets", "yeast", "--repeats", 100)
    assert bias["largest z of ips, dr"] < 3 and rmse["dr ours"] < rmse["ips"]


def test_intervals_cover_with_fair_overlap_and_warn_without(reproduce):
    (fair, poor), (fair_mdp, poor_mdp) = reproduce("coverage", "--logs", 100, "--mdp-logs", 40, "--aversions", 0, 6)
    assert fair["dr"] >= 0.88 and fair_mdp["wdr"] >= 0.85 and fair["warned"] < 0.05  # 95% less 3 standard errors
    assert poor["ips"] < 0.8 and poor_mdp["pdis"] < 0.8 and min(poor["warned"], poor_mdp["warned"]) > 0.95


def test_weighted_dr_beats_pdis_on_sepsis(reproduce):
    [[clinicians, improved]] = reproduce("sepsis", "--episodes", 3000, "--repeats", 5, "--mixtures", 0, 0.4)
    assert clinicians["exact value"] == pytest.approx(0.78184, abs=1e-5)
    assert improved["wdr"] < improved["pdis"]


def test_pendulum_policies_are_ranked_as_rollouts_rank_them(reproduce, monkeypatch):
    config, _ = selection._CANDIDATES["ensemble"]
    monkeypatch.setattr(selection, "_CANDIDATES", {"ensemble": (config, (10, 4000))})
    (best, worst), [agreement] = reproduce("selection", "--rollouts", 16, "--fqe-steps", 8000, "--estimator", "fqe")
    assert best["rollouts"] > worst["rollouts"] + 100 and agreement["regret, share of range"] == 0


def test_every_estimator_is_close_to_the_exact_value(reproduce):
    [rows] = reproduce("exact-values", "--worlds", "ending", "--logs", 1, "--steps", 1000)
    for row in rows:
        assert row["held"] == 1 and row["half width"] < row["exact value"] - row["logging policy"]


def test_ratios_are_doubly_robust_and_outlast_importance_sampling(reproduce):
    (*right, wrong), [far] = reproduce("ratios", "--logs", 20, "--horizons", 10)
    assert all(abs(cell["drl bias"]) < 3 * cell["drl standard error"] for cell in right)
    assert wrong["drl bias"] == pytest.approx(wrong["drl predicted bias"], abs=3 * wrong["drl standard error"])
    assert abs(wrong["drl bias"]) > 10 * wrong["drl standard error"]
    assert max(far["dice"], far["drl"]) < min(far["pdis"], far["snpdis"]) / 2


def test_dopes_policies_are_ranked_from_a_small_log(reproduce, shared):
    flags = "--bodies", "hopper", "--rows", 5000, "--rollouts", 1, "--steps", 1000, "--estimator", "fqe"
    rows, [agreement] = reproduce("dope", "--policies", shared / "data/policies", *flags)
    truth = {row["policy"]: row["rollouts"] for row in rows}
    assert (truth[0], truth[10]) == pytest.approx((58, 260), abs=5)
    assert agreement["regret"] == pytest.approx((max(truth.values()) - rows[0]["rollouts"]) / np.ptp([*truth.values()]))
    assert all(row["warnings"] for row in rows)  # a dozen episodes are too few
    # So few cannot order the trained policies, but the untrained one belongs below all five that made the log.
    order = [row["policy"] for row in rows]
    assert sorted(order) == list(range(11)) and order.index(0) > max(map(order.index, range(1, 6)))
    # Estimates fall down the table, and rise only where the policies that leave the data begin.
    values = [row["value"] for row in rows]
    assert np.sum(np.diff(values) > 0) <= 1
    assert agreement["spearman"] == pytest.approx(stats.spearmanr(values, [*truth.values()]).statistic)


def test_checkpoints_are_chosen_from_held_out_episodes(reproduce, shared, monkeypatch):
    """Which episodes judge, and whose value is reported. The choice need not be good, as the docs' own is not."""
    seen = {}

    def judge(runs, **options):
        ranking = judge_policies(runs, **options)
        path, _, step = ranking.verdict.candidate.rpartition("@")
        seen["value"] = snapshots.true_value(jo.load_policy(path, step=int(step)), "d4rl:hopper", 1, 1)
        seen["episodes"] = ranking.episodes, len(jo.load_dataset(runs.parent / "log.hdf5").episode_ends)
        return ranking

    monkeypatch.setattr(tuning, "judge_policies", judge)
    flags = "--body", "hopper", "--rows", 5000, "--alphas", 0.1, "--checkpoints", 3, "--keep-every", 100
    rows, choices = reproduce("tuning", "--policies", shared / "data/policies", *flags, "--rollouts", 1, "--steps", 25)
    judging, logged = seen["episodes"]
    assert judging == pytest.approx(logged / 2, abs=0.5)
    truth = {row["step"]: row["rollouts"] for row in rows}
    low, middle, high = sorted(truth.values())
    assert sorted(truth) == [100, 200, 300] and low < middle < high
    expected = np.array([high, seen["value"], truth[300], (low + middle + high) / 3])
    assert [row["rollouts"] for row in choices] == pytest.approx(expected)
    assert [row["regret"] for row in choices] == pytest.approx((high - expected) / (high - low))


def test_linear_methods_agree_only_with_tabular_features(reproduce):
    (poor, *_, tabular), (uniform, on_policy) = reproduce("linear")
    assert tabular["residual"] == tabular["fixed point"] == 0 and poor["between them"] > 0.1
    assert (uniform["growth"], uniform["diverged"]) == (pytest.approx(1.08), True)
    assert (on_policy["growth"], on_policy["diverged"]) == (pytest.approx(0.9), False)


def test_support_reaches_the_goal_where_a_tight_kl_does_not(reproduce):
    [[loose, tight]] = reproduce("corridor", "--alphas", 0.05, 10)
    assert loose["kl"] > 0.99 and tight["kl"] < 0.001 and loose["support"] == tight["support"] == 1
    [[too_strict]] = reproduce("corridor", "--alphas", 10, "--support-threshold", 0.15)
    assert too_strict["support"] == 0


def test_a_log_axis_is_labelled_in_plain_numbers(tmp_path):
    with figure(tmp_path / "a.png") as axes:
        axes.set(xscale="log", xlim=(0.1, 10))
    assert {"0.1", "1", "10"} <= {label.get_text() for label in axes.get_xticklabels()}


def test_cql_bounds_what_fitted_q_overestimates(reproduce):
    (fitted, c0, c1), spread = reproduce("conservatism", "--logs", 10)
    assert c0["mean error of V"] < c1["mean error of V"] < 0 < fitted["mean error of V"]
    assert c0["pairs with Q too high"] == c1["states with V too high"] == 0
    assert np.all(np.diff([row["ensemble deviation"] for row in spread]) < 0)


def test_mopo_exploits_its_model_unless_it_is_penalised_where_the_members_disagree(reproduce):
    (free, penalised), warnings = reproduce("model-bias", "--seeds", 0, "--steps", 1500)
    assert free["believed value"] > 0 > free["real value"] and free["push"] > 0.4
    assert penalised["real value"] > 2 and penalised["believed value"] < penalised["real value"]
    assert warnings[-1]["disagreement"] > 5 * warnings[0]["disagreement"]


def test_flows_keep_both_ways_round_an_obstacle(reproduce):
    [[_, mean, sampled, *flows, _]] = reproduce("two-modes", "--seeds", 0)
    assert mean["success"] < 0.2
    for flow in flows:
        assert flow["success"] > max(0.7, sampled["success"])
        assert 0.2 < flow["least going left"] < 0.8


def test_decision_transformers_return_follows_its_target(reproduce):
    [[low, middle, high]] = reproduce("target-returns", "--seeds", 0, "--steps", 2000, "--targets", -1600, -1100)
    assert low["return"] + 100 < middle["return"] < high["return"] - 100


def test_the_log_speeds_up_learning_and_calibration_keeps_values_up(reproduce):
    [[cql, calibrated]] = reproduce(
        "fine-tuning", "--seeds", 0, "--methods", "cql", "cal-ql", "--online-steps", 1, "--steps", 2000
    )
    assert cql["value gap"] < -3 and calibrated["value gap"] > -0.5
    [[fql, scratch]] = reproduce("fine-tuning", "--seeds", 0, "--methods", "fql", "scratch")
    assert fql["online"] > max(fql["offline"], scratch["online"]) + 10
