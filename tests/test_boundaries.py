"""Flags that are no resets, steps that never happened, and other libraries' conventions."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from comparing import pairs
from small_logs import vector_log

import jaxrl_offline as jo
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.io import d4rl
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


def test_ogbenchs_compact_form_drops_each_final_observation():
    log = {"observations": [0, 1, 2, 5, 6, 7], "actions": np.ones(6), "rewards": np.ones(6), "masks": np.ones(6)}
    data = jo.load_dataset(log | {"terminals": [0, 1, 1] * 2, "valids": [1, 1, 0] * 2})
    assert pairs(data) == [(0, 1), (1, 2), (5, 6), (6, 7)] and data.episode_returns.tolist() == [2, 2]


HERE, NEXT, ONES = np.array([0, 1, 5, 6]), np.array([1, 2, 6, 7]), np.ones(4)
ENDED, CUT = np.array([0, 1, 0, 0]), np.array([0, 0, 0, 1])
LIBRARIES = {
    "RLlib": {"obs": HERE, "new_obs": NEXT, "actions": ONES, "rewards": ONES, "terminateds": ENDED, "truncateds": CUT},
    "Stable-Baselines3": {
        "observations": HERE.reshape(2, 2).T[..., None],
        "next_observations": NEXT.reshape(2, 2).T[..., None],
        "actions": np.ones((2, 2, 1)),
        "rewards": np.ones((2, 2)),
        "dones": (ENDED | CUT).reshape(2, 2).T,
        "timeouts": CUT.reshape(2, 2).T,
    },
    "TorchRL": {"observation": HERE, "action": ONES, "terminated": 0 * ONES, "done": 0 * ONES}
    | {"next": {"observation": NEXT, "reward": ONES, "terminated": ENDED, "done": ENDED | CUT}},
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_other_libraries_names_are_read(library):
    data = jo.load_dataset(LIBRARIES[library])
    assert pairs(data) == [(0, 1), (1, 2), (5, 6), (6, 7)]
    assert (data.steps.terminal.tolist(), data.episode_ends.tolist()) == (ENDED.tolist(), [2, 4])


def test_dones_alone_are_refused():
    with pytest.raises(jo.InputError, match="dones may mix"):
        jo.load_dataset({"obs": HERE, "actions": ONES, "rewards": ONES, "dones": ENDED})


def test_robomimic_ends_at_the_first_success_and_its_camera_can_be_left_out(tmp_path):
    demo = {"obs/arm": HERE, "next_obs/arm": HERE + 1, "obs/camera": np.zeros((4, 8, 8)), "actions": ONES}
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_group("data/demo_0").update(demo | {"rewards": [0, 1, 1, 1], "dones": [0, 1, 1, 1]})
    with pytest.raises(jo.InputError, match="--observation-keys"):
        jo.load_dataset(tmp_path / "a.hdf5")
    data = jo.load_dataset(tmp_path / "a.hdf5", observation_keys="arm")
    assert pairs(data) == [(0, 1), (1, 2)] and data.steps.terminal.tolist() == [False, True]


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


@pytest.mark.parametrize(
    "header", ["{", "[1]", '{"format_version": "1"}', '{"action_space": 3}', '{"env": 5}', '{"schema": {}}']
)
def test_a_malformed_header_gets_one_line(fields, header):
    with pytest.raises(jo.InputError, match="header"):
        jo.load_dataset(fields | {"metadata/jaxrl_offline": header})


@pytest.mark.parametrize(
    "change", [{"labels": [10**30, "b"]}, {"columns": [{"name": 1.5, "levels": None, "has_gaps": {}, "fill": None}]}]
)
def test_a_schema_with_values_of_other_types_gets_one_line(change):
    data = jo.load_dataset(pd.DataFrame({"obs": 0, "action": ["a", "b"], "reward": 0}))
    header = {"schema": data.schema.to_json() | change, "reference_returns": {}}
    with pytest.raises(jo.InputError, match="is malformed"):
        jo.load_dataset(d4rl.to_mapping(data) | {"metadata/jaxrl_offline": json.dumps(header)})
