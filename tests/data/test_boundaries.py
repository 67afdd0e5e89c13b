"""Flags that are no resets, and steps that never happened, start no episode."""

import numpy as np
import pytest
from small_logs import vector_log

import jaxrl_offline as jo
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.reports.summary import summarize

QUICK = fqe.Config(discount=0.9, steps=1000, hidden=(32,))


def value_of(data):
    ranking = rank_policies({"a": lambda x: np.zeros(len(x), int)}, data, QUICK, estimator="fqe", fits=3)
    return ranking.policies[0].estimate.value, ranking.episodes


@pytest.fixture
def maze():
    """Ten steps to the goal, and twenty terminal rows at it."""
    place = np.tile(np.minimum(np.arange(30), 10), 30)
    observations = place + 0.05 * np.random.default_rng(0).normal(size=900)
    return {"observations": observations, "actions": 0 * place, "rewards": place == 10, "terminals": place == 10}


def test_rows_at_the_goal_are_no_start_states(maze, tmp_path):
    data = jo.load_dataset(maze)
    assert value_of(data) == (pytest.approx(0.9**10, abs=0.01), 30)
    assert data.fingerprint == jo.load_dataset(maze, resets="flags").fingerprint
    assert summarize(jo.load_dataset(maze, resets="flags"))["starts"] == 600
    for name in "a.npz", "a-v0":
        jo.save_dataset(jo.data.split(data, 0.2)[1], tmp_path / name)
        summary = summarize(jo.load_dataset(tmp_path / name))
        assert (summary["starts"], summary["transitions"]) == (6, 180)


def test_the_real_antmaze_starts_only_after_timeouts_and_the_bodies_after_every_flag(shared):
    mazes = {"antmaze-umaze-v0": 12, "antmaze-umaze-diverse-v0": 23}
    for path in (shared / "data/d4rl").glob("*.hdf5"):
        summary = summarize(jo.load_dataset(path))
        assert summary["starts"] == mazes.get(path.stem, summary["episodes"])


def test_a_walk_that_is_never_reset_has_one_start():
    walk = np.random.default_rng(0).normal(size=(3000, 4)).cumsum(axis=0)
    data = jo.Dataset.from_arrays(walk, np.zeros(3000, int), np.ones(3000), np.zeros(3000), np.arange(3000) % 100 == 99)
    with pytest.raises(jo.InputError, match=r"too few start states.*--resets flags"):
        value_of(data)


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "MountainCar-v0", "FrozenLake-v1"])
def test_true_resets_are_left_alone(env):
    data = jo.collect(env, 12)
    last = np.isin(np.arange(len(data)), data.episode_ends - 1)
    for successors in None, np.roll(data.steps.observation, -1, axis=0):
        again = jo.Dataset.from_arrays(*data.steps.as_transitions()[:3], data.steps.terminal, last, successors)
        assert again.episode_runs_on is None and len(again.usable) == len(data)


def test_ogbenchs_masks_say_what_is_terminal_and_an_earlier_run_still_resumes(tmp_path):
    place = np.arange(500) % 5
    log = {"observations": place, "actions": 0 * place, "rewards": -np.ones(500), "terminals": place == 4}
    log |= {"next_observations": (place + 1) % 5}
    jo.train("bc", log, tmp_path, {"hidden": (2,)}, steps=1)
    log |= {"masks": np.ones(500), "qpos": place}
    data = jo.load_dataset(log)
    assert value_of(data)[0] == pytest.approx(-10, abs=0.3) and "Not read: qpos." in data.notes
    assert jo.train("bc", log, tmp_path, {"hidden": (2,)}, steps=2)[0].step == 2
    solved = summarize(jo.load_dataset(log | {"masks": place < 3}))
    assert (solved["starts"], solved["terminals"]) == (100, 200)


@pytest.mark.parametrize("successors", [True, False])
def test_a_vector_environments_false_steps_are_named_and_left_out(successors, tmp_path):
    log = vector_log("CartPole-v1", "NextStep", lambda env: np.random.default_rng(0).integers(2, size=(600, 1)))
    if not successors:
        del log["next_observations"]
    data = jo.load_dataset(log)
    assert len(data.usable) == log["rewards"].sum() < 590 and data.steps.reward.all()
    assert f"first at row {log['rewards'].argmin()}" in data.notes[0]
    assert np.abs(data.steps.observation[data.episode_starts]).max() <= 0.05

    jo.train("bc", jo.load_dataset(log, resets="flags"), tmp_path, {"hidden": (2,)}, steps=1)
    assert jo.train("bc", log, tmp_path, {"hidden": (2,)}, steps=2)[0].step == 2


def test_a_jump_in_two_coordinates_of_29_is_named():
    walk = np.random.default_rng(0).normal(size=(400, 29)).cumsum(axis=0) / 10
    walk[150:, :2] += 20
    summary = summarize(jo.Dataset.from_arrays(walk, np.zeros(400), np.zeros(400), np.zeros(400)))
    assert (summary["unflagged_jumps"], summary["first_jump_row"]) == (1, 149)
