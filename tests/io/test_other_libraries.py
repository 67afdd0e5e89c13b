"""Logs as Stable-Baselines, imitation, RLlib, LeRobot and robomimic save them."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo

# Episodes of 3 and 4 steps. Each observation is its step's number, and each reward ten times that.
STEPS = np.arange(7.0)
ACTIONS = np.full((7, 1), 0.5)


def read(tmp_path, **arrays):
    np.savez(tmp_path / "log.npz", **arrays)
    return jo.load_dataset(tmp_path / "log.npz")


def test_stable_baselines_marks_where_episodes_start(tmp_path):
    starts = np.isin(STEPS, [0, 3])
    data = read(tmp_path, obs=STEPS[:, None], actions=ACTIONS, rewards=10 * STEPS, episode_starts=starts)
    assert data.episode_returns.tolist() == [30, 180]
    assert data.transitions.next_observation[:, 0].tolist() == [1, 2, 4, 5, 6]


def test_imitation_keeps_one_more_observation_in_each_episode(tmp_path):
    observations = np.array([0, 1, 2, -1, 3, 4, 5, 6, -2.0])[:, None]
    data = read(tmp_path, obs=observations, acts=ACTIONS, rews=10 * STEPS, indices=[3], terminal=[True, False])
    assert data.episode_returns.tolist() == [30, 180]
    assert data.steps.next_observation[:, 0].tolist() == [1, 2, -1, 4, 5, 6, -2]
    assert np.flatnonzero(data.steps.terminal).tolist() == [2]


@pytest.mark.parametrize(
    ("place", "position", "full"), [(np.arange(7), 7, False), (np.roll(np.arange(7), -2), 2, True)]
)
def test_a_ring_buffer_gives_what_it_wrote_oldest_first(tmp_path, place, position, full):
    fields = {"observations": STEPS, "next_observations": STEPS + 1, "actions": ACTIONS, "rewards": 10 * STEPS}
    fields |= {"dones": STEPS == 2, "timeouts": STEPS < 0}
    buffer = {name: np.zeros((7 if full else 28, 1, 1)) for name in fields}
    for name, values in fields.items():
        buffer[name][place, 0, 0] = values.ravel()
    buffer |= {name: buffer[name][..., 0] for name in ("rewards", "dones", "timeouts")}
    data = read(tmp_path, **buffer, pos=position, full=full)
    assert data.steps.observation[:, 0].tolist() == STEPS.tolist() and data.episode_returns.tolist() == [30, 180]


def batch(rows):
    step = STEPS[rows]
    fields = {"obs": step[:, None], "new_obs": step[:, None] + 1, "actions": ACTIONS[rows], "rewards": 10 * step}
    fields |= {"terminateds": step == 2, "truncateds": step == 6, "eps_id": 1 * (step > 2)}
    return {"type": "SampleBatch"} | {name: values.tolist() for name, values in fields.items()}


def test_rllibs_batches_may_cut_an_episode(tmp_path):
    file = tmp_path / "output.json"
    file.write_text("\n".join(json.dumps(batch(rows)) for rows in ([0, 1], [3, 4], [2, 5, 6])))
    data = jo.load_dataset(file)
    assert data.steps.observation[:, 0].tolist() == STEPS.tolist() and data.episode_returns.tolist() == [30, 180]

    file.write_text(json.dumps(batch([0]) | {"obs": "BCJNGGhA"}))
    with pytest.raises(jo.InputError, match=r"line 1.*pickle"):
        jo.load_dataset(file)
    file.write_text(json.dumps(batch([0])) + "\n" + json.dumps(batch([1]) | {"rewards": None}))
    with pytest.raises(jo.InputError, match=r"line 2.*rewards"):
        jo.load_dataset(file)


def test_json_lines_may_be_named_json(tmp_path):
    pd.DataFrame({"obs_0": STEPS, "action": 0.5, "reward": STEPS}).to_json(
        tmp_path / "log.json", orient="records", lines=True
    )
    assert jo.load_dataset(tmp_path / "log.json").steps.reward.tolist() == STEPS.tolist()


def test_a_git_lfs_pointer_is_named(cli, tmp_path):
    (tmp_path / "log.hdf5").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert "git lfs pull" in cli.error("data", "inspect", tmp_path / "log.hdf5")


def lerobot(folder):
    (folder / "meta").mkdir(parents=True)
    (folder / "meta/info.json").write_text('{"codebase_version": "v2.1"}')
    (folder / "data/chunk-000").mkdir(parents=True)
    for episode, steps in enumerate(np.split(STEPS, [3])):
        frames = {"observation.state": [[x, -x] for x in steps], "action": [[x / 10] for x in steps]}
        frames |= {"episode_index": episode, "frame_index": np.arange(len(steps)), "timestamp": steps / 30}
        pd.DataFrame(frames).to_parquet(folder / f"data/chunk-000/episode_{episode:06}.parquet")
    return folder


def robomimic(folder):
    with h5py.File(folder / "demos.hdf5", "w") as file:
        for episode, steps in enumerate(np.split(STEPS[:, None], [3])):
            file.create_group(f"data/demo_{episode}").update({"obs/arm": steps, "actions": steps / 10})
    return folder / "demos.hdf5"


def table(folder):
    log = {"episode": 1 * (STEPS > 2), "obs_0": STEPS, "action": STEPS / 10, "terminal": 0}
    pd.DataFrame(log).to_csv(folder / "demos.csv", index=False)
    return folder / "demos.csv"


@pytest.mark.parametrize("write", [lerobot, robomimic, table])
def test_demonstrations_without_rewards_are_cloned_and_others_say_what_is_missing(cli, tmp_path, write):
    cli("data", "convert", write(tmp_path), tmp_path / "stored.hdf5")
    data = jo.load_dataset(tmp_path / "stored.hdf5")
    assert data.episode_lengths.tolist() == [3, 4] and data.steps.observation[:, 0].tolist() == STEPS.tolist()
    np.testing.assert_allclose(data.steps.action[:, 0], STEPS / 10, rtol=1e-6)
    flags = "--data", tmp_path / "stored.hdf5", "--hidden", 2, "--steps", 1
    cli("train", "bc", *flags, "--out", tmp_path / "bc")
    assert "has no rewards, which iql needs" in cli.error("train", "iql", *flags, "--out", tmp_path / "iql")
    assert "has no rewards" in cli.error("ope", "policy", tmp_path / "bc")
