"""Frames are read from each format as its own writer, or its authors' recipe, lays them out."""

import gzip

import gymnasium
import h5py
import numpy as np
import pytest
from drift import Drift
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline.io import sharded
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


def numbered(values, shape=(8, 8, 3)):
    """Frames that show their own number."""
    return np.uint8(values).reshape(-1, *[1] * len(shape)) * np.ones(shape, np.uint8)


def pairs(data, path=None):
    rows = data.transitions
    own, following = (x[path] if path else x for x in (rows.observation, rows.next_observation))
    return list(zip(own[:, 0, 0, 0].tolist(), following[:, 0, 0, 0].tolist(), strict=True))


def two_episodes(observations):
    return jo.Dataset.from_arrays(
        observations(np.array([1, 2, 3, 11, 12])),
        [0, 1, 0, 1, 1],
        [0.0, 0, 1, 0, 2],
        [0, 0, 1, 0, 0],
        [0, 0, 0, 0, 1],
        observations(np.array([2, 3, 4, 12, 13])),
    )


def with_cameras(numbers):
    return {
        "wrist": {"left": numbered(numbers)},
        "arm": np.c_[numbers, -numbers],
        "top": numbered(100 + numbers, (5, 6)),
    }


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
@pytest.mark.parametrize("observations", [numbered, with_cameras])
def test_our_files_hold_each_frame_once(observations, suffix, tmp_path):
    data = two_episodes(observations)
    jo.save_dataset(jo.data.select_episodes(data, [0, 1]), file := tmp_path / f"log.{suffix}")
    again = jo.load_dataset(file)
    assert (again.fingerprint, again.layout, again.images) == (data.fingerprint, data.layout, data.images)
    with h5py.File(file) if suffix == "hdf5" else np.load(file) as stored:
        assert len(stored["observations"]) == 7 and "next_observations" not in stored
    if data.layout:
        assert jo.load_dataset(file, observation_keys="arm").steps.next_observation[:, 1].tolist() == [
            -2,
            -3,
            -4,
            -12,
            -13,
        ]


def test_a_stored_log_of_version_2_opens():
    data = jo.load_dataset(STORED / "dataset-v2.hdf5")
    assert data.fingerprint == two_episodes(with_cameras).fingerprint
    assert pairs(data, "top") == [(101, 102), (102, 103), (103, 104), (111, 112), (112, 113)]


def write_dopamine(folder, number, episodes, capacity):
    """Adds (frames' numbers, whether it ended) as Dopamine's ring buffer does, and saves it as Dopamine does."""
    rows = []
    for values, has_ended in episodes:
        rows += [(0, 0, 0, 0)] * 3 + [(x, x % 4, x % 2, has_ended and x == values[-1]) for x in values]
    ring = np.zeros((capacity, 4), int)
    for added, row in enumerate(rows):
        ring[added % capacity] = row
    arrays = {
        "$store$_observation": numbered(ring[:, 0], (84, 84)),
        "$store$_action": np.int32(ring[:, 1]),
        "$store$_reward": np.float32(ring[:, 2]),
        "$store$_terminal": np.uint8(ring[:, 3]),
        "add_count": np.array(len(rows)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        with gzip.open(folder / f"{name}_ckpt.{number}.gz", "wb") as stream:
            np.save(stream, array, allow_pickle=False)


def test_dqn_replay_loses_its_padding_and_is_cut_at_the_rings_seam(tmp_path):
    logs = tmp_path / "Breakout/1/replay_logs"
    write_dopamine(logs, 2, [([1, 2, 3], True), ([4, 5], False)], capacity=14)
    write_dopamine(logs, 10, [([11, 12, 13, 14], True), ([21, 22, 23, 24, 25, 26], False)], capacity=12)
    data = jo.load_dataset(tmp_path / "Breakout")
    assert pairs(data) == [
        (1, 2),
        (2, 3),
        (3, 3),
        (4, 5),
        (23, 24),
        (24, 25),
        (25, 26),
        (12, 13),
        (13, 14),
        (14, 14),
        (21, 22),
    ]
    rows = data.transitions
    assert rows.terminal.nonzero()[0].tolist() == [2, 9]
    np.testing.assert_array_equal([rows.action, rows.reward], rows.observation[:, 0, 0, 0] % np.c_[[4, 2]])
    assert (data.env, data.images) == ("atari:breakout", (("", (84, 84, 1)),))
    assert pairs(jo.load_dataset(logs, replay_share=0.45)) == [(1, 2), (23, 24), (24, 25), (25, 26)]

    file = logs / "$store$_observation_ckpt.10.gz"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(jo.InputError, match=r"observation_ckpt\.10\.gz: cannot be read"):
        jo.load_dataset(logs)
    file.unlink()
    with pytest.raises(jo.InputError, match=r"observation_ckpt\.10\.gz is missing"):
        jo.load_dataset(logs)


def test_dqn_replay_trains_a_checkpoint_at_a_time_and_names_those_that_it_lacks(tmp_path, cli):
    logs = tmp_path / "Breakout/1/replay_logs"
    for number in 0, 1, 2, 3, 5, 6:
        write_dopamine(logs, number, [([10 * number + x for x in (1, 2, 3, 4)], True)], capacity=7)
    summary = cli.json("data", "inspect", logs)
    assert (summary["shards"], summary["transitions"]) == (6, 24)
    assert "The folder lacks checkpoint 4." in summary["notes"]
    problem = Problem.create(sharded.open_dataset(logs), Options(rows_in_memory=16, env="none"))
    found = [pairs(problem.windows.read(0, number)) for number in range(problem.windows.count)]
    assert len(found) > 1
    assert sorted(pair for window in found for pair in window) == pairs(jo.load_dataset(logs))


def test_both_forms_of_vd4rl_pair_an_image_with_the_next_rows_action(tmp_path):
    episodes = [np.array([1, 2, 3]), np.array([11, 12, 13])]
    for name in "64px", "84px":
        (tmp_path / name).mkdir()

    def fields(x):
        return {"action": np.float32(x[:, None] / 100), "reward": np.float32(x), "discount": np.ones(len(x))}

    for i, x in enumerate(episodes):
        np.savez_compressed(
            tmp_path / f"64px/2022-{i}-3.npz", image=numbered(x, (64, 64, 3)), is_terminal=0 * x, **fields(x)
        )
    with h5py.File(tmp_path / "84px/shard_1.hdf5", "w") as shard:
        x = np.concatenate(episodes)
        for name, array in (
            fields(x) | {"observation": numbered(x, (3, 84, 84)), "step_type": [0.0, 1, 2] * 2}
        ).items():
            shard.create_dataset(name, data=array, compression="gzip")

    for source, side in ("64px", 64), ("84px", 84), ("84px/shard_1.hdf5", 84):
        data = jo.load_dataset(tmp_path / source)
        assert pairs(data) == [(1, 2), (2, 3), (11, 12), (12, 13)] and data.images == (("", (side, side, 3)),)
        assert data.steps.reward.tolist() == [2, 3, 12, 13] and not data.steps.terminal.any()
        np.testing.assert_allclose(data.steps.action[:, 0], [0.02, 0.03, 0.12, 0.13])


def test_robomimics_cameras_come_beside_its_vectors(tmp_path):
    with h5py.File(tmp_path / "image.hdf5", "w") as file:
        for i, x in enumerate([np.array([1, 2]), np.array([11, 12, 13])]):
            demo = file.create_group(f"data/demo_{i}")
            demo.update({"actions": np.zeros((len(x), 7)), "rewards": 0.0 * x, "dones": 0 * x})
            for name, own in ("obs", x), ("next_obs", x + 1):
                demo.update({f"{name}/agentview_image": numbered(own), f"{name}/robot0_eef_pos": np.c_[own, own, own]})
    data = jo.load_dataset(tmp_path / "image.hdf5")
    assert pairs(data, "agentview_image") == [(1, 2), (2, 3), (11, 12), (12, 13), (13, 14)]
    assert data.steps.next_observation["features"][:, 0].tolist() == [2, 3, 12, 13, 14]


@pytest.mark.parametrize("as_jpeg", [False, True])
def test_minaris_own_collector_gives_the_simulators_frames(as_jpeg, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = gymnasium.spaces.Box(0, 255, (40, 40, 3), np.uint8)
    large = gymnasium.wrappers.TransformObservation(
        Drift(), lambda x: x[..., [0, 0, 0]].repeat(8, 0).repeat(8, 1), space
    )
    env = minari.DataCollector(large, jpeg_encoding=as_jpeg)
    seen = [env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(4))]
    with pytest.warns(UserWarning):  # about the author and the other fields that are left out
        env.create_dataset("drift-v0")

    data = jo.load_dataset("minari:drift-v0")
    np.testing.assert_allclose(data.steps.next_observation, np.float32(seen[1:]), atol=4 * as_jpeg)
    assert any("JPEG" in note for note in data.notes) == as_jpeg


@pytest.mark.slow
def test_a_visual_log_of_ogbench_trains_and_is_given_its_goals_as_images(tmp_path):
    pytest.importorskip("ogbench")
    with jo.envs.make_env("ogbench:powderworld-easy-v0") as env:
        seen = [env.reset(seed=0)[0], *(env.step(i % 2)[0] for i in range(5))]
    file = tmp_path / "powderworld-easy-play-v0.npz"
    np.savez_compressed(file, observations=np.uint8(seen), actions=np.int32([0, 1] * 3), terminals=np.arange(6) == 5)
    data = jo.load_dataset(file)
    np.testing.assert_array_equal(data.steps.next_observation, seen[1:])

    jo.train("gcbc", data, tmp_path / "run", steps=1, hidden=(4,), batch_size=2, env="none", num_actions=8)
    assert jo.evaluate(jo.load_policy(tmp_path / "run"), data.env, episodes=1, time_limit=3).lengths.tolist() == [3]
