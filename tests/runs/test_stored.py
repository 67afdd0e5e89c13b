"""Files written in each released format still open, whole. The examples in stored/ are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline.data import Box
from jaxrl_offline.io import d4rl, minari
from jaxrl_offline.runs import folder
from jaxrl_offline.runs.folder import RunFolder

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

# The examples with images are opened beside the other tests of images, which have their simulator and their frames.
RUNS = sorted([*STORED.glob("run-v?/*"), *(x.parent for x in STORED.glob("resumable-v2/*/expected.json"))])
RESUMABLE = sorted(path.parent for path in STORED.glob("resumable-v*/*/seed-*"))
# These now take their sources' steps, in another order than when they were stored.
REORDERED = "awr", "awr-discrete", "bear", "ensemble", "rebrac", "fql", "fql-chunk", "ifql", "combo"


def name_of(path):
    return f"{path.parent.name}/{path.name}"


def test_the_current_versions_have_examples():
    assert (STORED / f"run-v{folder.FORMAT_VERSION}").is_dir()
    assert (STORED / f"dataset-v{d4rl.FORMAT_VERSION}.hdf5").is_file()
    assert (STORED / f"dataset-v{minari.FORMAT_VERSION}/data").is_dir()


@pytest.mark.parametrize("path", sorted(STORED.glob("dataset-v1*")), ids=lambda path: path.name)
def test_a_stored_dataset_opens(path):
    data = jo.load_dataset(path)
    assert data.steps.observation[:, 0].tolist() == [0, 1, 2, 10, 11, 20, 21]
    assert (len(data), data.episode_lengths.tolist(), data.episode_returns.tolist()) == (5, [3, 2, 2], [3, 2, 2])
    assert data.action_space == Box.of(0, 10) and data.behavior_log_prob.tolist() == [-2] * 7


@pytest.mark.parametrize("path", RUNS, ids=name_of)
def test_a_stored_policy_acts_as_it_did(path):
    expected = json.loads((path / "expected.json").read_text())
    np.testing.assert_allclose(jo.load_policy(path)(expected["observations"]), expected["actions"], atol=1e-4)


@pytest.mark.parametrize("stored", RESUMABLE, ids=name_of)
@pytest.mark.slow_except("resumable-v1/cql", "resumable-v1/awr", "resumable-v2/mopo")
def test_a_stored_run_trains_on_as_it_would_have(stored, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored.parent, tmp_path / "stored"))
    [run] = Path(stored.name).glob("seed-*")
    first = RunFolder(run).metrics()
    written = json.loads((run / "config.json").read_text())
    is_first_format = written["format_version"] == 1
    cli("train", "--config", run, "--out", stored.name, *["--steps", 20, "--log-every", 10] * is_first_format)

    *earlier, last = RunFolder(run).metrics()
    assert earlier == first and last["step"] == 20
    if is_first_format:
        expected = json.loads((stored / "at-step-20.json").read_text())
        metrics = expected["metrics"]

        def distance(file):
            with np.load(file) as policy:
                return np.linalg.norm(np.concatenate([(policy[n] - x).ravel() for n, x in expected["policy"].items()]))

        limit = distance(stored / "seed-3/policy.npz") / 2 if stored.name in REORDERED else 1e-4
        assert distance(run / "policy.npz") < limit
    else:
        metrics = json.loads((stored / "expected.json").read_text())["metrics_at_step_20"]
    if stored.name not in REORDERED:
        assert {name: last[name] for name in metrics} == pytest.approx(metrics, rel=1e-3, abs=1e-5)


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
