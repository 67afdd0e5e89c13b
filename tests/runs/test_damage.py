"""A damaged or edited run is restored or refused, and nothing that it names is imported."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrl_offline as jo

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.fixture
def trap(tmp_path, monkeypatch):
    (tmp_path / "mymodule.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield "mymodule"
    assert sys.modules.pop("mymodule", None) is None


def test_no_module_that_a_run_or_a_dataset_names_is_imported(stored_run, fields, trap, cli, tmp_path):
    edit(stored_run / "config.json", lambda x: x | {"env": f"{trap}:Pendulum-v1"})
    assert "imports mymodule" in cli.error("evaluate", stored_run)
    np.savez(tmp_path / "a.npz", **fields, **{"metadata/jaxrl_offline": json.dumps({"env": f"{trap}:Pendulum-v1"})})
    output = cli("sweep", "bc", "--data", tmp_path / "a.npz", "--out", tmp_path / "runs", "--dry-run")
    assert "imports mymodule" in output.err


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_cut_policy_is_restored_and_lost_metrics_are_said(data_file, cli, tmp_path, command):
    flags = command, "bc", "--data", data_file, "--out", tmp_path / "runs", "--steps", 2, "--hidden", 2
    run = Path(cli.json(*flags)["runs"][0]["path"])
    action = jo.load_policy(run)([1, 2, 3])
    os.truncate(run / "policy.npz", 100)
    os.truncate(run / "metrics.jsonl", 0)
    assert "train command restores it" in cli.error("export", run)
    said = cli(*flags).err
    assert "restored from state.npz" in said and "lost its rows" in said
    assert jo.load_policy(run)([1, 2, 3]) == action


def test_a_key_added_to_or_missing_from_a_runs_files_gets_one_line(stored_run, cli):
    whole = json.loads((stored_run / "config.json").read_text())
    for name in whole.keys() - {"versions", "device"}:
        edit(stored_run / "config.json", lambda _, name=name: {key: x for key, x in whole.items() if key != name})
        assert "config.json" in cli.error("table", stored_run)
    edit(stored_run / "config.json", lambda _: whole)
    edit(stored_run / "status.json", lambda x: x | {"comment": "good"})
    assert "status.json: comment" in cli.error("table", stored_run)
