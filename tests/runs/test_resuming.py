"""A run resumes exactly after any failure, and refuses to change."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import gymnasium
import jax
import pytest
from comparing import contents
from locations import FRAGILE

import jaxrl_offline as jo
from jaxrl_offline.runs.folder import RunFolder


@pytest.mark.parametrize("edited", ["mine.py", "rates.py"])
def test_an_edited_agent_is_refused_its_old_runs_and_a_comment_changes_nothing(cli, fields, tmp_path, edited):
    agent = tmp_path / "mine.py"
    agent.write_text("import rates\n" + FRAGILE.read_text())
    (tmp_path / "rates.py").write_text("RATE = 1\n")
    options = {"steps": 10, "ramp": 5, "env": "Pendulum-v1", "eval_episodes": 1}
    out = tmp_path / "runs/before"
    [first] = jo.train(agent, fields, out, **options)
    code = (tmp_path / edited).read_text()
    (tmp_path / edited).write_text(code + "# a thought\n")
    jo.train(agent, fields, out, seeds=(1,), **options)
    assert len(cli.json("table", tmp_path / "runs")["rows"]) == 1

    (tmp_path / edited).write_text(code + "RATE = 2\n")
    for again in {"steps": 20}, {"seeds": (2,)}:
        with pytest.raises(jo.InputError, match="has changed since it trained"):
            jo.train(agent, fields, out, **options | again)
    assert "own copy" in cli.error("evaluate", first.path, "--agent", agent)
    cli("evaluate", first.path, "--agent", Path(first.path, "code/mine.py"), "--episodes", 1)
    [after] = jo.train(agent, fields, tmp_path / "runs/after", **options)
    assert len(cli.json("table", tmp_path / "runs")["rows"]) == 2
    assert RunFolder(after.path).record.versions["gymnasium"] == gymnasium.__version__


on_cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="exact repeats are promised on a CPU")


def train_fragile(data, out, config=None, **options):
    defaults = {"steps": 100, "log_every": 15, "checkpoint_every": 40, "seeds": (0, 1)}
    return jo.train(FRAGILE, data, out, config, **defaults | options)


@contextlib.contextmanager
def started(*args):
    command = [sys.executable, "-m", "jaxrl_offline", *map(str, args)]
    # A shell starts background jobs with Ctrl-C ignored, and a child would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous)
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_rows(process, run, count):
    while len(RunFolder(run).metrics()) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.mark.exact_matmul
@on_cpu_only
@pytest.mark.slow
def test_killed_and_interrupted_runs_end_bit_identical(cli, data_file, tmp_path):
    command = ["train", "awr", "--data", data_file, "--hidden", 8, "--seeds", 0, 1, "--steps", 6000]
    command += ["--log-every", 30, "--checkpoint-every", 70, "--out"]
    cli(*command, tmp_path / "whole")
    for rows, stop in (8, signal.SIGKILL), (40, signal.SIGINT), (80, signal.SIGKILL):
        with started(*command, tmp_path / "broken") as process:
            wait_for_rows(process, tmp_path / "broken/seed-1", rows)
            process.send_signal(stop)
            assert process.wait() == (130 if stop == signal.SIGINT else -signal.SIGKILL)
            assert "Traceback" not in process.stderr.read()
    assert "resuming at step" in cli(*command, tmp_path / "broken").err
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


@pytest.mark.exact_matmul
@on_cpu_only
@pytest.mark.parametrize("stacked", [1, 2])
@pytest.mark.slow_except("1")
def test_a_full_disk_at_any_write_loses_nothing(cli, data_file, tmp_path, monkeypatch, stacked):
    command = ["train", FRAGILE, "--data", data_file, "--seeds", 0, 1, "--stack", stacked, "--steps", 100]
    command += ["--log-every", 15, "--checkpoint-every", 50, "--out"]
    cli(*command, tmp_path / "whole")
    real_replace = os.replace
    for failing in range(0, 22, 1 if stacked == 2 else 4):  # two runs make 22 renames
        allowed = iter(range(failing))

        def replace(source, target, allowed=allowed):
            if str(tmp_path) in str(target) and next(allowed, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real_replace(source, target)

        out = tmp_path / f"full-{failing}"
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace)
            assert "No space left" in cli(*command, out, status=3).err
        assert [run["status"] for run in cli.json(*command, out)["runs"]] == ["finished"] * 2
        assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.exact_matmul
@on_cpu_only
def test_extending_a_run_equals_running_it_whole_even_after_a_torn_row(fields, tmp_path):
    train_fragile(fields, tmp_path / "whole", steps=200)
    train_fragile(fields, tmp_path / "parts", steps=105)
    with (tmp_path / "parts/seed-0/metrics.jsonl").open("a") as file:
        file.write('{"step": 120, "drift": 1.0}\n{"step": 1')
    train_fragile(fields, tmp_path / "parts", steps=200, checkpoint_every=7)
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


@pytest.mark.exact_matmul
def test_rows_are_means_and_refreshes_come_on_time(fields, tmp_path):
    train_fragile(fields, tmp_path, log_every=40)
    rows = RunFolder(tmp_path / "seed-0").metrics()
    assert [(row["step"], row["refreshes"]) for row in rows] == [(40, 1.25), (80, 2.5), (100, 3.5)]


@pytest.mark.exact_matmul
def test_a_finished_run_is_left_untouched(fields, tmp_path):
    first = train_fragile(fields, tmp_path, env="Pendulum-v1", eval_episodes=1)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/[!.]*")}
    assert train_fragile(fields, tmp_path, env="Pendulum-v1", eval_episodes=1) == first
    assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/[!.]*")}


@pytest.mark.exact_matmul
def test_changes_are_refused_by_name_and_nothing_is_lost(fields, tmp_path):
    train_fragile(fields, tmp_path, steps=60)
    before = contents(tmp_path)
    for message, change in {
        "--discount was 0.5, now 0.9": {"config": {"discount": 0.9}},
        "--growth was 1.0, now 2.0": {"config": {"growth": 2.0}, "seeds": (5,)},
        "the data in data differ": {"data": fields | {"rewards": fields["rewards"][::-1]}},
        "--action-high was": {"action_high": (3.0,)},
        "--ramp was 30, now 40 .*pass --ramp 30 to extend": {"steps": 80},
        "is at step 60, past --steps 50": {"steps": 50, "config": {"ramp": 30}},
    }.items():
        with pytest.raises(jo.InputError, match=message):
            train_fragile(**{"data": fields, "out": tmp_path, "steps": 60} | change)
    with pytest.raises(jo.InputError, match=r"the agent was fragile_agent\.py, now bc"):
        jo.train("bc", fields, tmp_path)
    assert contents(tmp_path) == before
    assert train_fragile(fields, tmp_path, {"ramp": 30}, steps=80)[0].step == 80


@pytest.mark.exact_matmul
def test_two_processes_never_write_one_run(fields, tmp_path):
    (tmp_path / "seed-1").mkdir()
    with filelock.FileLock(tmp_path / "seed-1/.lock"), pytest.raises(jo.InputError, match="another process"):
        train_fragile(fields, tmp_path)


@pytest.mark.exact_matmul
def test_a_folder_of_other_files_is_not_overwritten(fields, tmp_path):
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seed-0/metrics.jsonl").write_text("mine")
    with pytest.raises(jo.InputError, match="not a run"):
        train_fragile(fields, tmp_path)
    assert (tmp_path / "seed-0/metrics.jsonl").read_text() == "mine"


@pytest.mark.exact_matmul
def test_a_newer_or_damaged_run_is_refused_by_file(fields, tmp_path):
    run = Path(train_fragile(fields, tmp_path, seeds=(0,))[0].path)
    os.truncate(run / "policy.npz", 100)
    with pytest.raises(jo.InputError, match=r"policy\.npz: cannot be read"):
        jo.load_policy(run, FRAGILE)
    (run / "config.json").write_text(json.dumps(RunFolder(run).record.to_json() | {"format_version": 999}))
    with pytest.raises(jo.InputError, match=r"config\.json: written by a newer"):
        jo.load_policy(run, FRAGILE)
