"""Minari, RLDS and d3rlpy data, as their own writers store them."""

import hashlib
import importlib
import importlib.util
import json
import os
import shutil
from pathlib import Path

import gymnasium
import h5py
import jax
import matplotlib.image
import numpy as np
import pytest
from comparing import assert_same, pairs

import jaxrl_offline as jo
from jaxrl_offline.data import Box, Discrete
from jaxrl_offline.reports.summary import summarize

minari = pytest.importorskip("minari")
tfds = pytest.importorskip("tensorflow_datasets")
EpisodeBuffer = pytest.importorskip("minari.data_collector").EpisodeBuffer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

SAMPLES = {
    "source.hdf5": 115,
    "minari/hopper-hdf5-v0": 115,
    "minari/hopper-arrow-v0": 115,
    "d3rlpy.h5": 114,
    "rlds_array_record": 114,
    "rlds_tfrecord/hopper_sample/1.0.0": 114,
}


@pytest.fixture(autouse=True)
def tfds_stays_here(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))  # TFDS reads TFDS_DATA_DIR on import
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: pytest.fail("A download"))


@pytest.fixture
def samples(shared):
    return shared / "data/formats"


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_hopper_transitions(samples, name):
    if "tfrecord" in name and not importlib.util.find_spec("tensorflow"):
        with pytest.raises(jo.InputError, match=r"jaxrl-offline\[tf\]"):
            jo.load_dataset(samples / name)
        return
    before, data = digests(samples), jo.load_dataset(samples / name)
    with h5py.File(samples / "source.hdf5") as file:
        source = {field: file[field][()] for field in file if isinstance(file[field], h5py.Dataset)}
    assert len(data) == SAMPLES[name] and digests(samples) == before
    for ours, field in zip(data.steps.as_transitions()[:3], ("observations", "actions", "rewards"), strict=True):
        np.testing.assert_array_equal(ours, source[field])
    np.testing.assert_array_equal(data.steps.terminal, source["terminals"])
    np.testing.assert_array_equal(data.episode_ends - 1, np.flatnonzero(source["terminals"] | source["timeouts"]))
    bootstrapped = data.usable & ~data.steps.terminal
    np.testing.assert_array_equal(data.steps.next_observation[bootstrapped], source["next_observations"][bootstrapped])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("minari/hopper-hdf5-v0", "*.hdf5"),
        ("minari/hopper-hdf5-v0", "metadata.json"),
        ("minari/hopper-arrow-v0", "*.arrow"),
        ("rlds_array_record", "*.array_record*"),
        ("rlds_array_record", "features.json"),
    ],
)
def test_a_truncated_part_gets_one_line(samples, tmp_path, name, pattern):
    shutil.copytree(samples / name, tmp_path / "cut", copy_function=shutil.copyfile)
    part = min((tmp_path / "cut").rglob(pattern))
    os.truncate(part, part.stat().st_size // 2)
    with pytest.raises(jo.InputError, match="cut") as error:
        jo.load_dataset(tmp_path / "cut")
    assert "\n" not in str(error.value)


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


def test_images_are_refused_before_any_is_read(tmp_path):
    place = write_rlds(tmp_path, [], observation=tfds.features.Image(shape=(8, 8, 3)))
    with pytest.raises(jo.InputError, match=r"\(8, 8, 3\).*images are not supported"):
        jo.load_dataset(place)


def test_a_d3rlpy_episode_with_a_missing_field_is_named(samples, tmp_path):
    shutil.copyfile(samples / "d3rlpy.h5", tmp_path / "dump.h5")
    with h5py.File(tmp_path / "dump.h5", "r+") as file:
        del file["rewards_1"]
    with pytest.raises(jo.InputError, match="episode 1 has no rewards"):
        jo.load_dataset(tmp_path / "dump.h5")


@pytest.fixture
def structured():
    """The action is the goal's second coordinate."""
    x = np.random.default_rng(0).uniform(-1, 1, (300, 4)).astype(np.float32)
    observations = {"speed": x[:, 3], "goal": (x[:, :2], x[:, 2])}
    return x, jo.Dataset.from_arrays(observations, x[:, 1], np.zeros(300), np.ones(300), action_space=Box.of(-1, 1))


@pytest.mark.parametrize("name", ["a.hdf5", "a.npz", "a-v0"])
def test_structured_observations_keep_their_order_when_stored(structured, tmp_path, name):
    x, data = structured
    jo.save_dataset(data, tmp_path / name)
    stored = jo.load_dataset(tmp_path / name)
    assert stored.layout == (("goal/0", (2,)), ("goal/1", ()), ("speed", ()))
    np.testing.assert_array_equal(stored.steps.observation, x)
    assert_same(stored, data)


def test_a_policy_takes_structured_observations_in_any_key_order(structured, tmp_path):
    jo.train("bc", structured[1], tmp_path, {"hidden": (32,), "actor_lr": 1e-2}, steps=500)
    policy, observation = jo.load_policy(tmp_path), {"speed": -0.6, "goal": (np.array([0.0, 0.5]), 0.1)}
    assert policy(observation) == pytest.approx([0.5], abs=0.1)
    np.testing.assert_allclose(policy(observation), policy([0, 0.5, 0.1, -0.6]), atol=1e-6)
    np.testing.assert_allclose(policy(observation), jax.jit(policy)(observation), atol=1e-6)
    with pytest.raises(jo.InputError, match="has the parts goal/0, goal/1, speed"):
        policy({"speed": 0.0})


def test_actions_of_70_within_0_and_100_clone_to_70_despite_a_constant_feature(fields, tmp_path):
    fields["observations"][:, 0] = fields["next_observations"][:, 0] = 3
    data = jo.Dataset.from_arrays(**fields | {"actions": np.full(200, 70.0)}, action_space=Box.of(0, 100))
    jo.train("bc", data, tmp_path, {"hidden": (16,), "actor_lr": 3e-3}, steps=1000)
    np.testing.assert_allclose(jo.load_policy(tmp_path)(fields["observations"]), 70, atol=1)


def test_actions_on_a_bound_are_cloned_and_one_far_outside_is_refused(fields, tmp_path):
    actions = np.where(fields["observations"][:, 0] > 0, 100.0, 0.0)
    data = jo.Dataset.from_arrays(**fields | {"actions": actions}, action_space=Box.of(0, 100))
    jo.train("bc", data, tmp_path, {"hidden": (16,), "actor_lr": 1e-2}, steps=1000)
    np.testing.assert_allclose(jo.load_policy(tmp_path)([[1, 0, 0], [-1, 0, 0]]), [[100], [0]], atol=3)
    actions[17] = 150
    with pytest.raises(jo.InputError, match="actions, row 17"):
        jo.Dataset.from_arrays(**fields | {"actions": actions}, action_space=Box.of(0, 100))


def test_inspect_reports_rows_left_out_and_draws_returns(fields, cli, tmp_path):
    del fields["next_observations"]
    np.savez(tmp_path / "a.npz", **fields)
    summary = cli.json("data", "inspect", tmp_path / "a.npz", "--plot", tmp_path / "returns.png")
    assert (summary["transitions"], summary["rows_without_successor"], summary["terminals"]) == (196, 4, 4)
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_finds_a_reset_that_lost_its_flag_and_no_other(shared):
    data = jo.load_dataset(shared / "data/d4rl/hopper-medium-v2.hdf5")
    assert summarize(data)["unflagged_jumps"] == 0
    steps = data.steps
    unflagged = jo.Dataset.from_arrays(steps.observation, steps.action, steps.reward, 0 * steps.terminal)
    assert summarize(unflagged)["first_jump_row"] == data.episode_ends[0] - 1


def test_rlds_with_its_only_reward_on_the_last_step_a_camera_and_many_terminals(tmp_path):
    observation = {"state": np.float32, "camera": tfds.features.Image(shape=(4, 4, 3))}
    step = {"observation": observation, "action": np.float32, "reward": np.float32, "is_terminal": np.bool_}
    writer = rlds_writer(tmp_path, step)
    matplotlib.image.imsave(tmp_path / "frame.png", np.zeros((4, 4, 3)))
    seen = [{"state": i + 1.0, "camera": str(tmp_path / "frame.png")} for i in range(4)]
    steps = [
        {"observation": x, "action": 1.0, "reward": 1.0 * (i > 1), "is_terminal": i > 1} for i, x in enumerate(seen)
    ]
    writer.add_examples({"train": [{"steps": steps}]})
    writer.close_all()

    with pytest.raises(jo.InputError, match="--observation-keys"):
        jo.load_dataset(tmp_path)
    data = jo.load_dataset(tmp_path, observation_keys="state")
    assert pairs(data) == [(1, 2), (2, 3)] and data.steps.reward.tolist() == data.steps.terminal.tolist() == [0, 1]


def test_a_class_that_rlds_names_is_never_imported(tmp_path):
    file = write_rlds(tmp_path, [([1, 2, 3], True)]) / "features.json"
    file.write_text(file.read_text().replace("tensorflow_datasets.core.features.tensor_feature", "mymodule"))
    for source in file.parent, "tfds:made":
        with pytest.raises(jo.InputError, match=r"names the class mymodule\.Tensor"):
            jo.load_dataset(source)


def test_d3rlpys_whole_floats_say_how_they_were_read(samples, tmp_path):
    with h5py.File(shutil.copyfile(samples / "d3rlpy.h5", tmp_path / "a.h5"), "r+") as file:
        for i in range(3):
            file[f"actions_{i}"][...] = 1
    assert "read as continuous" in jo.load_dataset(tmp_path / "a.h5").notes[0]


def test_minaris_adroit_is_scored_with_d4rls_rewards():
    name = write_minari([COUNTING])
    file = Path(os.environ["MINARI_DATASETS_PATH"], "tests/made-v0/data/metadata.json")
    spec = json.dumps({"id": "AdroitHandDoor-v1", "kwargs": {"reward_type": "dense"}, "max_episode_steps": 200})
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"env_spec": spec, "ref_min_score": 0, "ref_max_score": 1})
    )
    data = jo.load_dataset(name)
    assert (data.env, data.reference_returns) == ("d4rl:door", None)
