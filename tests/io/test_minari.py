"""Minari datasets are read and written with their spaces, simulators and scores."""

import importlib
import json
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from comparing import pairs

import jaxrl_offline as jo
from jaxrl_offline.data import Discrete

minari = pytest.importorskip("minari")
EpisodeBuffer = pytest.importorskip("minari.data_collector").EpisodeBuffer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def write_minari(observations, data_format="hdf5", actions=(0, 2, 3), **about):
    """One terminal episode of three steps for each entry of `observations`."""
    ends = np.arange(3) == 2
    buffers = [
        EpisodeBuffer(
            observations=x, actions=np.array(actions), rewards=np.ones(3), terminations=ends, truncations=ends < 0
        )
        for x in observations
    ]
    if "env" not in about:
        spaces = {
            "observation_space": gymnasium.spaces.Box(-99, 99, (1,)),
            "action_space": gymnasium.spaces.Discrete(5),
        }
        about = spaces | about
    minari.create_dataset_from_buffers("tests/made-v0", buffers, data_format=data_format, **about)
    return "minari:tests/made-v0"


COUNTING = np.arange(4, dtype=np.float32)[:, None]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_keeps_its_declared_actions_and_final_observations(data_format):
    data = jo.load_dataset(write_minari([COUNTING, 10 + COUNTING], data_format))
    assert data.action_space == Discrete(5)
    assert pairs(data) == [(0, 1), (1, 2), (2, 3), (10, 11), (11, 12), (12, 13)]


def test_a_minari_episode_with_too_few_observations_is_refused_by_name():
    with pytest.raises(jo.InputError, match=r"made-v0: episode 1: 3 actions need 4 observations"):
        jo.load_dataset(write_minari([COUNTING, COUNTING[:3], COUNTING]))


def test_minari_is_scored_in_its_own_environment_on_its_own_scale(tmp_path):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    scores = {"ref_min_score": -100.0, "ref_max_score": 0.0}
    name = write_minari([np.zeros((4, 3), np.float32)], actions=np.zeros((3, 1), np.float32), env=env, **scores)
    [run] = jo.train("bc", name, tmp_path, {"hidden": (4,)}, steps=2)
    assert -5 * 16.3 < run.return_mean < 0  # five steps of at most Pendulum's greatest cost
    assert run.normalized_score == pytest.approx(100 + run.return_mean)


def test_a_robotics_set_is_scored_in_its_evaluation_environment_alone(tmp_path):
    importlib.import_module("gymnasium_robotics")
    logged = gymnasium.make("PointMaze_UMaze-v3", max_episode_steps=5)
    adjacent = [[1, 1, 1], [1, "r", 1], [1, "g", 1], [1, 1, 1]]
    evaluated = gymnasium.make("PointMaze_UMaze-v3", maze_map=adjacent, reward_type="dense", max_episode_steps=7)
    seen = {name: np.zeros((4, *space.shape)) for name, space in logged.observation_space.items()}
    about = {"env": logged, "eval_env": evaluated, "ref_min_score": 0.0, "ref_max_score": 10.0}
    name = write_minari([seen], actions=np.zeros((3, 2), np.float32), **about)
    [own] = jo.train("bc", name, tmp_path / "a", {"hidden": (4,)}, steps=2)
    assert own.return_mean == pytest.approx(7 / np.e, rel=0.2)  # seven steps, about one cell from the goal
    assert own.normalized_score == pytest.approx(10 * own.return_mean)
    [other] = jo.train("bc", name, tmp_path / "b", {"hidden": (4,)}, steps=2, env="PointMaze_UMaze-v3", eval_episodes=1)
    assert other.normalized_score is None


def test_minari_hopper_does_not_borrow_d4rls_scores(samples, tmp_path):
    [run] = jo.train("bc", samples / "minari/hopper-hdf5-v0", tmp_path, {"hidden": (4,)}, steps=2, env="Hopper-v5")
    assert run.return_mean > 0 and run.normalized_score is None


def test_minari_reads_what_convert_writes(fields, cli, tmp_path):
    fields["next_observations"][19::50] = 7
    np.savez(tmp_path / "a.npz", **fields)
    cli("data", "convert", tmp_path / "a.npz", "minari:converted-v0")
    episodes = list(minari.load_dataset("converted-v0").iterate_episodes())
    assert [(len(x), x.terminations[-1], x.truncations[-1]) for x in episodes] == [
        (20, False, True),
        (30, True, False),
    ] * 4
    np.testing.assert_array_equal(episodes[0].observations, [*fields["observations"][:20], [7, 7, 7]])
    assert "--overwrite" in cli.error("data", "convert", tmp_path / "a.npz", "minari:converted-v0")


def test_an_absent_minari_id_says_how_to_fetch_it():
    with pytest.raises(jo.InputError, match="minari download mujoco/hopper/medium-v0"):
        jo.load_dataset("minari:mujoco/hopper/medium-v0")


def test_minaris_adroit_is_scored_with_d4rls_rewards():
    name = write_minari([COUNTING])
    file = Path(os.environ["MINARI_DATASETS_PATH"], "tests/made-v0/data/metadata.json")
    spec = json.dumps({"id": "AdroitHandDoor-v1", "kwargs": {"reward_type": "dense"}, "max_episode_steps": 200})
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"env_spec": spec, "ref_min_score": 0, "ref_max_score": 1})
    )
    data = jo.load_dataset(name)
    assert (data.env, data.reference_returns) == ("d4rl:door", None)
