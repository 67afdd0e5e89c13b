"""Routes by which training rows could be judged as unseen, on a log whose reward no action moves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judging import episodes_and_warnings

import jaxrl_offline as jo
from jaxrl_offline.data import clusters, hashing
from jaxrl_offline.ope.policy import candidates
from jaxrl_offline.runs.leakage import overlap
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.leakage.overlap import Identity

# It learns its rows by heart, and on them would seem to gain about 1.
LEARNER = {"critics": 2, "hidden": (64, 64), "critic_lr": 0.003}
TRAINING = {"reward_shift": -10, "steps": 500, "holdout": 0.3}


def noise(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(rng.normal(size=(rows, 12)).round(5)).add_prefix("obs_")
    return features.assign(action=rng.integers(2, size=rows), reward=rng.normal(10, 3, rows), propensity=0.5)


def people(seed=0):
    """150 of them with 20 rows each, in a column whose name does not give it away."""
    who = np.repeat(np.arange(150), 20)
    features = noise(150, seed).filter(like="obs_").iloc[who].reset_index(drop=True)
    return noise(3000, seed + 1).assign(**features, kunde=who)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leakage")
    noise().assign(net=lambda x: x.reward - 0.5).to_csv(folder / "log.csv", index=False)
    jo.train("ensemble", folder / "log.csv", folder / "run", LEARNER, **TRAINING)
    return folder / "run/seed-0"


def test_another_reward_column_and_a_rules_file_use_the_held_out_rows(cli, run, tmp_path):
    log = run.parents[1] / "log.csv"
    rule = tmp_path / "rule.py"
    rule.write_text(f"import jaxrl_offline as jo\nit = jo.load_policy({str(run)!r})\npolicy = lambda x: it(x)\n")
    for candidate, flags in (run, ["--reward-column", "net"]), (rule, []):
        found = cli.json("ope", "policy", candidate, "--data", log, *flags, "--steps", 100, "--hidden", 4)
        assert (found["verdict"], found["episodes"]) == ("undecided", 450)


@given(st.floats(0.001, 1000), st.floats(-100, 100), st.integers(0, 100))
def test_what_was_seen_depends_on_neither_the_reward_nor_the_order(run, scale, shift, seed):
    log = pd.read_csv(run.parents[1] / "log.csv").sample(frac=1, random_state=seed)
    assert episodes_and_warnings(run, log.assign(reward=scale * log.reward + shift)) == (450, "")
    assert episodes_and_warnings(run, noise(seed=seed + 1)) == (1500, "")


def test_a_warm_start_with_another_reward_and_split_is_doubted(run, tmp_path):
    log = noise().assign(reward=lambda x: x.reward - 0.5)
    jo.train("ensemble", log, tmp_path, LEARNER, **TRAINING | {"steps": 1}, holdout_seed=1, init_from=run)
    assert "trained on episodes" in episodes_and_warnings(tmp_path / "seed-0", log)[1]


@pytest.mark.parametrize("share", [0.02, 0.2, 1])
def test_copies_stay_on_one_side(share):
    log = noise()
    data = jo.load_dataset(pd.concat([log, log.sample(frac=share, random_state=0)], ignore_index=True))
    training, held_out = (set(map(bytes, part.steps.observation)) for part in jo.data.split(data, 0.3))
    assert not training & held_out and len(held_out) == 450


def test_a_run_on_copies_knows_the_original(tmp_path):
    data = jo.load_dataset(noise())
    jo.train("bc", jo.data.join(data, data), tmp_path, {"hidden": (2,)}, steps=1)
    assert "trained on episodes" in episodes_and_warnings(tmp_path / "seed-0", noise())[1]


@given(st.integers(0, 10**6), st.sampled_from([2, 30, 700, 5000]), st.sampled_from([0.5, 0.8]))
def test_episodes_that_are_equal_by_chance_are_no_copies(seed, states, usual):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(states, 3))[rng.integers(states, size=3000)]
    action, reward = 1 * (rng.random((2, 3000)) < usual)
    assert hashing.copies(jo.Dataset.from_arrays(features, action, reward, np.ones(3000, bool))) is None


def test_people_stay_on_one_side_through_convert_and_join(cli, tmp_path):
    for name, part in ("a", people()[::2]), ("b", people()[1::2]):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    cli("data", "convert", tmp_path / "a.csv", tmp_path / "both.hdf5", "--join", tmp_path / "b.csv")
    parts = jo.data.split(jo.load_dataset(tmp_path / "both.hdf5"), 0.3)
    training, held_out = (set(part.steps.observation[:, 0]) for part in parts)
    assert not training & held_out and len(held_out) == 45
    assert jo.load_dataset(people(), cluster="none").episode_clusters is None


def test_a_day_or_a_restated_feature_is_no_person():
    age = np.arange(1500) % 60
    data = jo.load_dataset(noise().assign(day=np.arange(1500) // 30, age=age, obs_0=age / 60))
    assert clusters.of(data).max() == 1499


def test_a_gap_hides_no_person_and_one_big_segment_makes_none():
    table = people()
    table.loc[[0, 25], table.filter(like="obs_").columns] = np.nan
    assert len(set(jo.load_dataset(table).episode_clusters)) == 150
    assert (
        jo.load_dataset(pd.concat([people(), *[people()[:20].assign(reward=i) for i in range(50)]])).episode_clusters
        is None
    )


def test_people_who_stay_throughout_do_not_pass_for_the_latest_episodes():
    in_turn = people().assign(time=np.arange(3000))
    assert jo.data.split(jo.load_dataset(in_turn), 0.2, by="time")[1].episode_times.min() == 2400
    throughout = in_turn.assign(time=np.arange(3000) % 20 * 150 + in_turn.kunde)
    with pytest.raises(jo.InputError, match="--cluster none for the latest"):
        jo.data.split(jo.load_dataset(throughout), 0.2, by="time")
    assert jo.data.split(jo.load_dataset(throughout, cluster="none"), 0.2, by="time")[1].episode_times.min() == 2400


@given(st.integers(0, 3), st.floats(0.5, 3), st.integers(0, 100))
@pytest.mark.slow
def test_rounded_rows_in_other_units_are_known(run, digits, unit, seed):
    def rewritten(log):
        return log.assign(**(log.filter(like="obs_").round(digits) * unit), reward=log.reward.round())

    assert episodes_and_warnings(run, rewritten(noise())) == (450, "")
    assert (
        "trained on episodes" in episodes_and_warnings(run, rewritten(noise()).sample(frac=0.8, random_state=seed))[1]
    )
    assert episodes_and_warnings(run, rewritten(noise(seed=seed + 1))) == (1500, "")


def test_a_few_jittered_training_rows_among_fresh_ones_are_known(run):
    old = noise()[:100]
    old = old.assign(**old.filter(like="obs_") + np.random.default_rng(1).normal(0, 0.05, (100, 12)))
    assert "trained on episodes" in episodes_and_warnings(run, pd.concat([noise(seed=5), old], ignore_index=True))[1]


@pytest.mark.parametrize("env, steps", [("Pendulum-v1", 50), ("CartPole-v1", 500), ("FrozenLake-v1", 100)])
def test_fresh_episodes_of_the_same_world_are_unseen(env, steps):
    logs = [jo.data.operations.first_steps(jo.collect(env, episodes=60, seed=1000 * i), steps) for i in range(5)]
    record = TrainingFingerprint.of(logs[0], np.zeros(60, bool))
    assert [record.is_in(overlap.Identity(log)) for log in logs] == [True, False, False, False, False]


@pytest.mark.parametrize("change", ["none", "rounded", "features alone"])
def test_predict_marks_training_rows_and_ope_leaves_them_out(cli, run, tmp_path, change):
    log = noise()
    given = {"none": log, "rounded": log.round(2), "features alone": log.filter(like="obs_")}[change]
    given.to_csv(tmp_path / "log.csv", index=False)
    cli("predict", run, tmp_path / "log.csv", "--out", tmp_path / "advice.csv")
    advice = pd.read_csv(tmp_path / "advice.csv")
    np.testing.assert_array_equal(advice.trained_on, ~jo.data.operations.held_out(jo.load_dataset(log), 0.3))
    if change == "none":
        judged = tmp_path / "advice.csv", "--candidates", "recommended_action"
        found = cli.json("ope", "policy", "--data", *judged, "--steps", 100, "--hidden", 4)
        assert (found["verdict"], found["episodes"]) == ("undecided", 450)
        assert cli.json("ope", "bandit", *judged)["verdict"] == "undecided"
        advice.assign(trained_on=True).to_csv(judged[0], index=False)
        assert "trained on all of these rows" in cli.error("ope", "bandit", *judged)
        assert not jo.load_policy(run).predict(noise(seed=1)).trained_on.any()


def test_predict_marks_the_log_of_a_small_world_and_no_fresh_one(tmp_path):
    def log(seed):
        return noise(seed=seed)[["obs_0", "obs_1", "action", "reward"]].round(0)

    jo.train("bc", log(0), tmp_path, {"hidden": (2,)}, steps=1, holdout=0.3)
    policy = jo.load_policy(tmp_path)
    assert [policy.predict(log(seed)).trained_on.sum() for seed in range(3)] == [1050, 0, 0]


@pytest.mark.parametrize("form", ["id", "no id", "no id and a changing feature", "wavering"])
def test_people_are_known_again_in_a_later_file(tmp_path, form):
    def log(features_of, seed):
        table = noise(3000, seed).assign(**people(features_of).filter(like="obs_"), kunde=people().kunde + seed)
        if form == "wavering":
            return table.assign(**table.filter(like="obs_") + np.random.default_rng(seed).normal(0, 0.02, (3000, 12)))
        table = table if form == "id" else table.drop(columns="kunde")
        return table.assign(obs_12=noise(3000, seed + 50).obs_0.round(2)) if "changing" in form else table

    jo.train("bc", log(0, 1), tmp_path, {"hidden": (2,)}, steps=1, holdout=0.3)
    run = tmp_path / "seed-0"
    assert episodes_and_warnings(run, log(0, 1)) == episodes_and_warnings(run, log(0, 2)) == (45 * 20, "")
    assert episodes_and_warnings(run, log(7, 1)) == (3000, "")
    one_each = episodes_and_warnings(run, log(0, 3)[::20])
    assert "trained on" in one_each[1] if form == "wavering" else one_each == (45, "")


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(2, 60))
def test_segments_are_no_people(seed, columns, levels):
    rng = np.random.default_rng(seed)
    features = rng.integers(levels, size=(3000, columns)).astype(float)
    features = np.column_stack([features, features[:, 0] ** 2, np.log1p(features[:, 0])])
    data = jo.Dataset.from_arrays(features, rng.integers(2, size=3000), rng.normal(size=3000), np.ones(3000, bool))
    assert clusters.of(data).max() == 2999


def customers(seed=0, count=300, visits=5):
    """Coarse fixed features, a basket that changes, and a private response that leaves each one's mean reward at 0."""
    rng = np.random.default_rng(seed)
    fixed = {"kunde": np.arange(count), "obs_region": rng.choice(["north", "south", "east"], count)}
    fixed |= {f"obs_{i}": rng.integers(levels, size=count) for i, levels in enumerate([70, 40, 120, 60])}
    who = np.repeat(np.arange(count), visits)
    action = rng.integers(2, size=len(who))
    reward = rng.choice([-1, 1], count)[who] * (2 * action - 1) + rng.normal(0, 0.5, len(who))
    table = pd.DataFrame(fixed).iloc[who].reset_index(drop=True)
    return table.assign(obs_basket=rng.normal(50, 10, len(who)).round(2), action=action, reward=reward, propensity=0.5)


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_people_with_coarse_features_need_no_id(seed, visits):
    log = customers(seed, visits=visits).drop(columns="kunde").assign(obs_day=np.arange(300 * visits) % 7)
    found = clusters.of(jo.load_dataset(log)).reshape(300, visits)
    assert not np.ptp(found, axis=1).any() and len(np.unique(found)) >= 298


@pytest.mark.parametrize("visits", [1, 5])
def test_renamed_levels_hide_no_training_row(tmp_path, visits):
    def renamed(log):
        return log.assign(obs_region=log.obs_region.str[0]).sample(frac=1, random_state=0)

    jo.train("bc", customers(visits=visits), tmp_path, {"hidden": (2,)}, steps=1)
    assert "trained on" in episodes_and_warnings(tmp_path / "seed-0", renamed(customers(visits=visits)))[1]
    assert jo.load_policy(tmp_path).predict(renamed(customers(visits=visits))).trained_on.all()
    assert episodes_and_warnings(tmp_path / "seed-0", renamed(customers(1, visits=visits))) == (300 * visits, "")


def test_a_rule_that_loads_its_run_when_it_is_called_has_its_record(run):
    rules = {"late": lambda x: jo.load_policy(run)(x)}
    assert len(candidates.gather([], jo.load_dataset(noise()), rules=rules).data.episode_ends) == 450


@pytest.mark.parametrize("column", ["customer", "kunde"])
def test_a_bandit_logs_people_are_clusters_if_they_respond_alike(cli, tmp_path, column):
    log = customers(count=100, visits=15).rename(columns={"kunde": column}).assign(rule=1)
    log.to_csv(tmp_path / "log.csv", index=False)
    judge = "ope", "bandit", tmp_path / "log.csv", "--candidates", "rule", "--resamples", 100
    gains = [
        cli.json(*judge, *x)["verdict_details"]["gain"] for x in ([], ["--cluster", column], ["--cluster", "none"])
    ]
    found, named, ignored = (gain["high"] - gain["low"] for gain in gains)
    assert found == pytest.approx(named, rel=0.05) and found > 2 * ignored


def test_rows_that_cannot_be_told_are_not_marked_as_unseen(tmp_path):
    log = noise().round(0)[["obs_0", "obs_1", "action", "reward"]]
    policy = jo.load_policy(jo.train("tree", log, tmp_path, holdout=0.3)[0].path)
    assert policy.predict(log).trained_on.sum() == 1050
    assert policy.predict(log[["obs_0", "obs_1"]]).trained_on.isna().all()


def test_a_reward_of_zero_is_not_taken_for_a_row_without_one():
    rng = np.random.default_rng(0)
    reading = rng.normal(size=(12_000, 2)).round(2)
    reward = rng.normal(size=12_000) * (rng.random(12_000) < 0.9)
    data = jo.Dataset.from_arrays(reading, np.zeros(12_000, int), reward, np.arange(12_000) % 40 == 39)
    held_out = np.arange(300) >= 200
    fingerprint = TrainingFingerprint.of(data, held_out)
    assert not fingerprint.is_in(Identity(jo.data.select_episodes(data, held_out)))
    assert fingerprint.is_in(Identity(jo.data.select_episodes(data, np.arange(150, 300))))
