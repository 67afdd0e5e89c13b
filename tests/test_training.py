"""Run folders: resuming, extending, refusing, and surviving failures."""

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
import fragile_agent
import jax
import numpy as np
import pytest
from comparing import assert_close, contents
from locations import FRAGILE

import jaxrl_offline as jo
from jaxrl_offline.agents import awac
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.loop import Loop, stack, unstack
from jaxrl_offline.training.problem import Problem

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


@on_cpu_only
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


@on_cpu_only
@pytest.mark.parametrize("stacked", [1, 2])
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


@on_cpu_only
def test_extending_a_run_equals_running_it_whole_even_after_a_torn_row(fields, tmp_path):
    train_fragile(fields, tmp_path / "whole", steps=200)
    train_fragile(fields, tmp_path / "parts", steps=105)
    with (tmp_path / "parts/seed-0/metrics.jsonl").open("a") as file:
        file.write('{"step": 120, "drift": 1.0}\n{"step": 1')
    train_fragile(fields, tmp_path / "parts", steps=200, checkpoint_every=7)
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_rows_are_means_and_refreshes_come_on_time(fields, tmp_path):
    train_fragile(fields, tmp_path, log_every=40)
    rows = RunFolder(tmp_path / "seed-0").metrics()
    assert [(row["step"], row["refreshes"]) for row in rows] == [(40, 1.25), (80, 2.5), (100, 3.5)]


def test_a_finished_run_is_left_untouched(fields, tmp_path):
    first = train_fragile(fields, tmp_path, env="Pendulum-v1", eval_episodes=1)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/[!.]*")}
    assert train_fragile(fields, tmp_path, env="Pendulum-v1", eval_episodes=1) == first
    assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/[!.]*")}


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


@pytest.mark.parametrize("stacked", [1, 4])
def test_a_diverged_run_keeps_its_checkpoint_and_spares_the_others(cli, data_file, tmp_path, stacked):
    command = ["train", FRAGILE, "--data", data_file, "--seeds", 0, 1, 2, 3, "--stack", stacked, "--steps", 200]
    command += ["--log-every", 10, "--checkpoint-every", 50, "--out"]
    cli(*command, tmp_path / "calm")
    runs = cli.json(*command, tmp_path / "wild", "--growth", 2, status=1)["runs"]
    assert {run["status"] for run in runs} == {"finished", "diverged"}
    for run in runs:
        if run["status"] == "finished":
            assert contents(tmp_path / "wild", run["seed"]) == contents(tmp_path / "calm", run["seed"])
            assert run["warnings"] == []
        else:
            assert run["step"] == 100  # 2^128 overflows
            assert "diverged" in cli.error("export", run["path"], "--agent", FRAGILE)
            assert np.isfinite(jo.load_policy(run["path"], FRAGILE, step=100).state["q"])
            assert "the rewards only allow" in run["warnings"][0] and "no longer finite" in run["warnings"][1]
    assert cli.json(*command, tmp_path / "wild", "--growth", 2, status=1)["runs"] == runs


def test_two_processes_never_write_one_run(fields, tmp_path):
    (tmp_path / "seed-1").mkdir()
    with filelock.FileLock(tmp_path / "seed-1/.lock"), pytest.raises(jo.InputError, match="another process"):
        train_fragile(fields, tmp_path)


def test_a_folder_of_other_files_is_not_overwritten(fields, tmp_path):
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seed-0/metrics.jsonl").write_text("mine")
    with pytest.raises(jo.InputError, match="not a run"):
        train_fragile(fields, tmp_path)
    assert (tmp_path / "seed-0/metrics.jsonl").read_text() == "mine"


def run_loop(module, configs, seeds, problem, chunks, scan_length=None):
    loop = Loop(module.make, problem.spec, scan_length)
    configs, seeds = stack(configs), np.uint32(seeds)
    carries, step = loop.start(configs, seeds, problem.replay), 0
    for count in chunks:
        carries, _ = loop.advance(configs, seeds, carries, np.ones(len(seeds), bool), problem.replay, step, count)
        step += count
    return unstack(carries)


def test_a_stacked_run_matches_the_same_run_alone(fields):
    problem = Problem.create(jo.load_dataset(fields), Options())
    slow, fast = (awac.Config(hidden=(8,), batch_size=16, actor_lr=lr) for lr in (1e-4, 1e-2))
    first, second = run_loop(awac, [slow, fast], [3, 4], problem, [10])
    assert_close(second, run_loop(awac, [fast], [4], problem, [10])[0], rtol=1e-3)
    assert not np.allclose(first.state.actor.params["log_std"], second.state.actor.params["log_std"], atol=1e-2)


def test_the_accelerators_long_scans_take_the_same_steps(fields):
    problem, configs = Problem.create(jo.load_dataset(fields), Options()), [fragile_agent.Config()]
    scanned = run_loop(fragile_agent, configs, [0], problem, [20, 3, 10], scan_length=10)
    assert_close(scanned, run_loop(fragile_agent, configs, [0], problem, [33], scan_length=1), rtol=1e-3)


def test_a_newer_or_damaged_run_is_refused_by_file(fields, tmp_path):
    run = Path(train_fragile(fields, tmp_path, seeds=(0,))[0].path)
    os.truncate(run / "policy.npz", 100)
    with pytest.raises(jo.InputError, match=r"policy\.npz: cannot be read"):
        jo.load_policy(run, FRAGILE)
    (run / "config.json").write_text(json.dumps(RunFolder(run).record.to_json() | {"format_version": 999}))
    with pytest.raises(jo.InputError, match=r"config\.json: written by a newer"):
        jo.load_policy(run, FRAGILE)


@pytest.mark.parametrize("scan_length", [1, 5])
def test_steps_do_not_copy_what_they_only_read(fields, scan_length):
    problem = Problem.create(jo.load_dataset(fields), Options())
    loop = Loop(fragile_agent.make, problem.spec, scan_length)
    own, active = (stack([fragile_agent.Config(growth=2.0)] * 2), np.uint32([0, 1])), np.array([True, False])
    before = loop.start(*own, problem.replay)
    after, _ = loop.advance(*own, before, active, problem.replay, 0, 5)
    assert after.state["refreshes"] is before.state["refreshes"]
    assert (after.state["drift"] != before.state["drift"]).tolist() == [True, False]


def test_a_run_diverges_if_its_refresh_does_even_where_no_step_looks(fields, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text(
        FRAGILE.read_text()
        .replace('"drift": jnp.zeros(()),', '"drift": jnp.zeros(()), "unread": jnp.zeros(()),')
        .replace('state["refreshes"] + 1}', 'state["refreshes"] + 1, "unread": 1 / (2 - state["refreshes"])}')
    )
    [run] = jo.train(agent, fields, tmp_path / "out", steps=200, checkpoint_every=10)
    assert (run.status, run.step) == ("diverged", 60)
    assert jo.load_policy(run.path, agent, step=60).state["unread"] == 1
