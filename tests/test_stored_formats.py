"""Files written in each released format still open, whole. The examples in stored/ are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo
from jaxrl_offline.data import Box
from jaxrl_offline.data.formats import d4rl, minari
from jaxrl_offline.training import RunFolder, folder

STORED = Path(__file__).with_name("stored")
RUNS = sorted(STORED.glob("run-v*/*"))


def test_the_current_versions_have_examples():
    assert (STORED / f"run-v{folder.FORMAT_VERSION}").is_dir()
    assert (STORED / f"dataset-v{d4rl.FORMAT_VERSION}.hdf5").is_file()
    assert (STORED / f"dataset-v{minari.FORMAT_VERSION}/data").is_dir()


@pytest.mark.parametrize("path", sorted(STORED.glob("dataset-v*")), ids=lambda path: path.name)
def test_a_stored_dataset_opens(path):
    data = jo.load_dataset(path)
    assert data.steps.observation[:, 0].tolist() == [0, 1, 2, 10, 11, 20, 21]
    assert (len(data), data.episode_lengths.tolist(), data.episode_returns.tolist()) == (5, [3, 2, 2], [3, 2, 2])
    assert data.action_space == Box.of(0, 10) and data.behavior_log_prob.tolist() == [-2] * 7


@pytest.mark.parametrize("path", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_policy_acts_as_it_did(path):
    expected = json.loads((path / "expected.json").read_text())
    np.testing.assert_allclose(jo.load_policy(path)(expected["observations"]), expected["actions"], atol=1e-4)


def test_a_stored_run_continues(tmp_path):
    shutil.copytree(STORED / "run-v1/cql", tmp_path / "run")
    config = {"hidden": (2,), "batch_size": 4, "actor_lr": 0.05}
    [result] = jo.train("cql", STORED / "dataset-v1.hdf5", tmp_path / "run", config, steps=30)
    assert [row["step"] for row in RunFolder(result.path).metrics()] == [20, 30]


def test_a_stored_run_keeps_its_checkpoints_and_knows_its_episodes():
    run = STORED / "run-v2/cql"
    expected = json.loads((run / "expected.json").read_text())
    actions = jo.load_policy(run, step=10)(expected["observations"])
    np.testing.assert_allclose(actions, expected["actions_at_step_10"], atol=1e-4)
    _, held_out = jo.training.candidates([run], jo.load_dataset(STORED / "dataset-v1.hdf5"))
    assert len(held_out.episode_ends) == 1


def test_a_stored_schema_still_names_columns_levels_and_actions():
    folder = STORED / "schema-v1"
    data = jo.load_dataset(folder / "log.npz")
    assert data.schema.features == ["obs_age", "obs_age is missing", "obs_ward=day", "obs_ward=icu"]
    assert data.schema.labelled(data.steps.action[:2]).tolist() == ["rest", "Walk"]
    advice = jo.load_policy(folder / "run").predict(pd.DataFrame({"obs_ward": ["day", "ICU"], "obs_age": [None, 70]}))
    assert advice.action.tolist() == ["rest", "Walk"] and advice.distance.max() < 2


def test_a_stored_onnx_model_still_acts():
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(STORED / "schema-v1/policy.onnx")
    assert session.run(None, {"observation": np.float32([[0, 1, 1, 0], [70, 0, 0, 1]])})[0].tolist() == [0, 1]
