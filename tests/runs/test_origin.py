"""A run keeps the command, the commit and the source files that made it."""

import datetime
import json
import os
import shutil
import subprocess
import sys

import pytest
from locations import ROOT, STORED

import jaxrl_offline as jo
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.origin import launches_of

SCRIPT = """
import sys

import jaxrl_offline as jo
from lab.settings import STEPS

jo.train("bc", sys.argv[1], "runs/my run", hidden=(2,), steps=STEPS)
"""


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_each_launch_keeps_its_command_commit_and_code(data_file, tmp_path):
    project = tmp_path / "project"
    (project / "lab").mkdir(parents=True)
    sources = {"go.py": SCRIPT, "lab/__init__.py": "", "lab/settings.py": "STEPS = 1\n"}
    for name, text in (sources | {"unused.py": "SECRET = 1\n"}).items():
        (project / name).write_text(text)

    def call(*command):
        variables = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output(command, cwd=project, text=True, env=variables).strip()

    call("git", "init", "-q")
    call("git", "add", ".")
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "First")
    call(sys.executable, "go.py", data_file, "a b")
    (project / "lab/settings.py").write_text("STEPS = 2\n")
    call(sys.executable, "go.py", data_file)

    run = project / "runs/my run/seed-0"
    first, second = json.loads((run / "origin.json").read_text())["launches"]
    assert first["command"].endswith(f" go.py {data_file} 'a b'")
    assert first["commit"] == second["commit"] == call("git", "rev-parse", "HEAD")
    assert [(x["dirty"], x["step"], x["code"]) for x in (first, second)] == [(False, 0, "code"), (True, 1, "code-2")]
    assert datetime.datetime.fromisoformat(first["date"]) <= datetime.datetime.now(datetime.UTC)
    assert {x.relative_to(run / "code").as_posix(): x.read_text() for x in run.glob("code/**/*.py")} == sources
    assert (run / "code-2/lab/settings.py").read_text() == "STEPS = 2\n"
    assert jo.results_frame(run)["commit"].tolist() == [first["commit"]]


def test_outside_a_repository_there_is_no_commit(data_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    runs = jo.train("bc", data_file, "run", hidden=(2,), steps=2, log_every=1, seeds=(0, 1))
    assert jo.results_frame(runs)[["commit", "dirty"]].isna().all(axis=None)
    curves = jo.curves_frame(runs)
    assert curves[["seed", "step"]].to_numpy().tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]
    assert curves["actor/loss"].iloc[-1] == jo.training.RunFolder(runs[1].path).metrics()[-1]["actor/loss"]


def test_a_stored_origin_of_version_1_opens():
    [launch] = launches_of(RunFolder(STORED / "run-v3-images/seed-0"))
    assert (launch["command"], launch["date"][:10], launch["step"]) == ("python drift.py", "2026-12-31", 0)
