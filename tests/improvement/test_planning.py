"""The split, the ladder, and what is refused before any training."""

import dataclasses

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.data import operations
from jaxrl_offline.improvement import Settings, ladder
from jaxrl_offline.improvement.pipeline import Pipeline
from jaxrl_offline.improvement.split import split
from jaxrl_offline.io.reading import Reading


def table(episodes, steps=10, **columns):
    rng = np.random.default_rng(0)
    rows = episodes * steps
    episode, step = np.divmod(np.arange(rows), steps)
    given = {"episode": episode, "step": step, "obs": rng.normal(size=rows), "action": rng.integers(3, size=rows)}
    return pd.DataFrame(given | {"reward": rng.normal(size=rows), "terminal": step == steps - 1} | columns)


@hypothesis.given(st.integers(60, 400), st.integers(1, 3), st.sampled_from(["random", "time"]))
def test_the_parts_share_no_cluster_and_training_holds_out_both(units, each, by):
    data = jo.load_dataset(table(units * each))
    cluster = np.arange(units * each) // each
    data = dataclasses.replace(data, episode_clusters=cluster, episode_times=1.0 * cluster)
    found = split(data, by)
    learning, choosing, judging = (set(cluster[x]) for x in (found.learning, found.choosing, found.judging))
    assert len(learning) + len(choosing) + len(judging) == units
    assert len(judging) >= 30 and len(choosing) >= 12 and len(learning) >= 18
    assert (operations.held_out(data, found.holdout, by) == ~found.learning).all()
    assert by == "random" or max(learning) < min(choosing) <= max(choosing) < min(judging)


def test_people_whose_episodes_are_alike_are_kept_together_unasked(tmp_path):
    person = np.arange(6000) // 60
    log = table(600, user_id=person)
    log["reward"] += np.random.default_rng(1).normal(size=100)[person]
    for source in log, jo.load_dataset(log):
        parts = Pipeline(source, tmp_path / "out", Settings(), Reading()).split
        assert all(len(set(x.reshape(100, 6).sum(axis=1))) == 2 for x in (parts.choosing, parts.judging))


@pytest.mark.parametrize("ends_early", [False, True])
def test_training_sees_the_same_rewards_in_any_unit(ends_early):
    log = table(100)
    log = log[~(ends_early & (log.episode % 2 == 0) & (log.step < 4))].assign(
        step=lambda x: x.groupby("episode").cumcount()
    )

    def as_trained(reward):
        data = jo.load_dataset(log.assign(reward=reward))
        options = ladder.rungs(data, 0.99, None, 1, ())[-1].options
        return options["reward_scale"] * data.steps.reward + options["reward_shift"]

    usual = as_trained(log.reward)
    np.testing.assert_allclose(as_trained(1e4 * log.reward), usual, rtol=0.01, atol=0.01)
    # Where episodes can end sooner, a reward for each step is a reason to go on, and must stay.
    assert np.allclose(as_trained(log.reward + 100), usual, atol=0.02) != ends_early


def test_minutes_buy_steps():
    data = jo.load_dataset(table(2000))
    few, usual, many = (ladder.rungs(data, 0.99, None, effort, ())[-1].options["steps"] for effort in (0.2, 1, 5))
    assert (few / usual, many / usual) == pytest.approx((0.2, 5), rel=0.02)


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        (table(59), [], "at least 60 episodes, so that 30 are left for the verdict. There are 59"),
        (table(600, 1), [], "at least 1,000 rows"),
        (table(100, shop=np.arange(1000) // 50), ["--cluster", "shop"], "at least 60 independent clusters"),
        (table(100, action=1), [], "every row has the same action"),
        (table(100, reward=2.5), [], "every step earns the same"),
        (table(100), ["--reward-column", "none"], "reward"),
        (table(100, terminal=False), ["--discount", 1], "an undiscounted value has no end"),
        (table(100), ["--horizon", 0], "--horizon is a whole number"),
        (table(100), ["--minutes", 0], "--minutes"),
        (table(100), ["--cost", "1=2"], "--cost needs one-step episodes"),
        (table(2000, 1), ["--cost", "seven=2"], "seven"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(cli, tmp_path, log, flags, message):
    log.to_csv(tmp_path / "log.csv", index=False)
    assert message in cli.error("improve", tmp_path / "log.csv", "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "verdict.html").write_text("mine")
    with pytest.raises(jo.InputError, match="holds other files"):
        jo.improve(table(100), tmp_path)
    with pytest.raises(jo.InputError, match="no setting 'minute'"):
        jo.improve(table(100), tmp_path / "out", minute=1)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
