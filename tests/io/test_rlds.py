"""RLDS datasets are read as TFDS writes them."""

import importlib.util
import shutil

import h5py
import numpy as np
import pytest
from comparing import pairs
from PIL import Image

import jaxrl_offline as jo

tfds = pytest.importorskip("tensorflow_datasets")
pytestmark = pytest.mark.usefixtures("tfds_stays_here")


def rlds_writer(place, step, name="made", config=None):
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version("1.0.0"), str(place), __name__, config)
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=2, file_format="array_record")
    writer.initialize_splits(["train"])
    return writer


def write_rlds(folder, episodes, name="made", config=None, observation=None):
    """Episodes of (observations, terminal), padded as RLDS pads them."""
    step = {"observation": observation or tfds.features.Tensor(shape=(1,), dtype=np.float32), "is_terminal": np.bool_}
    step |= {"action": tfds.features.Tensor(shape=(1,), dtype=np.float32), "reward": np.float32}
    place = folder / name / (config or "") / "1.0.0"
    place.mkdir(parents=True)
    writer = rlds_writer(place, step, name, config)
    for observations, terminal in episodes:
        real = [np.float32(i < len(observations) - 1) for i in range(len(observations))]
        steps = [
            {"observation": np.float32([x]), "action": [taken], "reward": taken, "is_terminal": terminal and not taken}
            for x, taken in zip(observations, real, strict=True)
        ]
        writer.add_examples({"train": [{"steps": steps}]})
    writer.close_all()
    return place


def test_sound_rlds_keeps_each_true_final_step(tmp_path):
    data = jo.load_dataset(write_rlds(tmp_path, [([1, 2, 3], False), ([10, 11, 12], True), ([20, 21], False)]))
    assert pairs(data) == [(1, 2), (2, 3), (10, 11), (11, 12), (20, 21)]
    assert data.transitions.terminal.tolist() == [False, False, False, True, False]
    assert data.episode_returns.tolist() == [2, 2, 1]


@pytest.mark.parametrize("padding", [0, 99])
def test_rlds_padding_is_never_bootstrapped_from(tmp_path, padding):
    data = jo.load_dataset(write_rlds(tmp_path, [([1, 2, padding], False), ([10, 11, padding], True)]))
    assert pairs(data) == [(1, 2), (10, 11), (11, 11)]
    assert data.transitions.terminal.tolist() == [False, False, True]
    assert data.episode_returns.tolist() == [2, 2] and "padding" in data.notes[0]


def test_a_prepared_tfds_dataset_opens_by_name(tmp_path):
    write_rlds(tmp_path, [([1, 2, 3], True)], "d4rl_mujoco_hopper", "v2-medium")
    data = jo.load_dataset("tfds:d4rl_mujoco_hopper/v2-medium")
    assert (pairs(data), data.env) == ([(1, 2), (2, 3)], "d4rl:hopper")
    with pytest.raises(jo.InputError, match=r"no such dataset.*d4rl_mujoco_hopper"):
        jo.load_dataset("tfds:d4rl_mujoco_hoper/v2-medium")


def test_tfdss_own_d4rl_builder_is_prepared_and_its_false_endings_dropped(samples, tmp_path, monkeypatch):
    name, raw = "tfds:d4rl_mujoco_hopper/v2-medium-expert", tmp_path / "raw.hdf5"
    shutil.copyfile(samples / "source.hdf5", raw)
    with h5py.File(raw, "r+") as file:
        file.update({"infos/qpos": np.zeros((115, 6)), "infos/qvel": np.zeros((115, 6))})
        file["infos/action_log_probs"] = -np.arange(115.0)
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: {"file_path": raw})
    if not importlib.util.find_spec("tensorflow"):
        with pytest.raises(jo.InputError, match=r"jaxrl-offline\[tf\]"):
            jo.load_dataset(name)
        return
    data, source = jo.load_dataset(name), jo.load_dataset(raw)
    assert (len(data), data.env) == (114, "d4rl:hopper")
    row = -data.behavior_log_prob.astype(int)  # TFDS shuffles the episodes
    np.testing.assert_array_equal(data.steps.observation, source.steps.observation[row])
    bootstrapped = data.usable & ~data.steps.terminal
    np.testing.assert_array_equal(
        data.steps.next_observation[bootstrapped], source.steps.next_observation[row[bootstrapped]]
    )


def test_rl_unplugged_has_png_frames_and_rewards_that_are_clipped_as_its_description_says(tmp_path, rng):
    step = {"observation": tfds.features.Image(shape=(84, 84, 1), dtype=np.uint8, encoding_format="png")}
    step |= {"action": np.int64, "reward": np.float32, "is_terminal": np.bool_, "is_last": np.bool_}
    writer = rlds_writer(tmp_path, step, "rlu_atari_checkpoints_ordered", "SpaceInvaders_run_1")
    frames = rng.integers(256, size=(2, 4, 84, 84, 1), dtype=np.uint8)
    for number, episode in enumerate(frames):
        steps = []
        for i, frame in enumerate(episode):
            Image.fromarray(frame[..., 0]).save(file := tmp_path / f"{number}-{i}.png")
            flags = {"is_terminal": i == 3 and number == 0, "is_last": i == 3}
            steps.append({"observation": str(file), "action": i, "reward": 30.0 * (i == 1), **flags})
        writer.add_examples({"train": [{"steps": steps}]})
    writer.close_all()

    data = jo.load_dataset(tmp_path)
    np.testing.assert_array_equal(data.steps.observation, frames[:, :-1].reshape(6, 84, 84, 1))
    np.testing.assert_array_equal(data.steps.next_observation, frames[:, 1:].reshape(6, 84, 84, 1))
    assert data.episode_returns.tolist() == [1, 1] and data.steps.terminal.tolist() == [0, 0, 1, 0, 0, 0]
    assert data.env == "atari:spaceinvaders"


def test_rlds_with_its_only_reward_on_the_last_step_a_camera_and_many_terminals(tmp_path):
    observation = {"state": np.float32, "camera": tfds.features.Image(shape=(4, 4, 3))}
    step = {"observation": observation, "action": np.float32, "reward": np.float32, "is_terminal": np.bool_}
    writer = rlds_writer(tmp_path, step)
    Image.new("RGB", (4, 4)).save(tmp_path / "frame.png")
    seen = [{"state": i + 1.0, "camera": str(tmp_path / "frame.png")} for i in range(4)]
    steps = [
        {"observation": x, "action": 1.0, "reward": 1.0 * (i > 1), "is_terminal": i > 1} for i, x in enumerate(seen)
    ]
    writer.add_examples({"train": [{"steps": steps}]})
    writer.close_all()

    assert jo.load_dataset(tmp_path).images == (("camera", (4, 4, 3)),)
    data = jo.load_dataset(tmp_path, observation_keys="state")
    assert pairs(data) == [(1, 2), (2, 3)] and data.steps.reward.tolist() == data.steps.terminal.tolist() == [0, 1]


def test_a_class_that_rlds_names_is_never_imported(tmp_path):
    file = write_rlds(tmp_path, [([1, 2, 3], True)]) / "features.json"
    file.write_text(file.read_text().replace("tensorflow_datasets.core.features.tensor_feature", "mymodule"))
    for source in file.parent, "tfds:made":
        with pytest.raises(jo.InputError, match=r"names the class mymodule\.Tensor"):
            jo.load_dataset(source)
