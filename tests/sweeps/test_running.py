"""A run in a sweep equals the same run alone, and a sweep can be repeated or shared."""

import os
from pathlib import Path

import filelock
import fragile_agent
import jax
import numpy as np
import pytest
from locations import FRAGILE
from processes import in_new_process, output_of

import jaxrl_offline as jo
from jaxrl_offline import sweeps
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.sweeps import Search


def test_a_sweep_becomes_a_frame(fields, tmp_path):
    runs = sweeps.sweep(
        fragile_agent, fields, tmp_path, search=Search({"growth": [0.5, 0.9], "reward_shift": [0, -1]}), steps=2
    )
    for frame in jo.results_frame(runs), jo.results_frame(tmp_path):
        assert sorted(zip(frame.growth, frame.reward_shift, strict=True)) == [(0.5, -1), (0.5, 0), (0.9, -1), (0.9, 0)]


def test_a_sweep_finds_each_datasets_simulator_or_says_that_it_cannot(cli, data_file, tmp_path):
    jo.save_dataset(jo.collect("Pendulum-v1", episodes=1), tmp_path / "swing.hdf5")
    flags = "--steps", 1, "--eval-episodes", 1, "--out", tmp_path / "runs"
    output = cli("sweep", FRAGILE, "--data", tmp_path / "swing.hdf5", data_file, *flags)
    frame = jo.results_frame(tmp_path / "runs").set_index("dataset")
    assert frame.env["swing"] == "Pendulum-v1" and np.isnan(frame.return_mean["data"])
    assert "simulator" in output.err


def assert_same_run(a, b):
    first, second = (np.load(Path(run) / "state.npz") for run in (a, b))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=1e-3, atol=1e-5)
    for one, other in zip(RunFolder(a).metrics(), RunFolder(b).metrics(), strict=True):
        assert one == pytest.approx(other, rel=1e-3, abs=1e-5)


def saved_at(out):
    return {file.parent: file.stat().st_mtime_ns for file in out.glob("**/state.npz")}


@pytest.fixture
def sweep(data_file, tmp_path):
    return "sweep", FRAGILE, "--data", data_file, "--steps", 40, "--ramp", 0, "--out", tmp_path / "out"


@pytest.mark.exact_matmul
def test_a_sweep_compiles_once_and_its_runs_match_the_same_runs_alone(fields, tmp_path, caplog):
    # A simulator from a function is scored in this process, where its compilations can be counted.
    options = {"steps": 10, "env": lambda: jo.make_env("Pendulum-v1"), "eval_episodes": 1}
    config = {"hidden": (8,), "batch_size": 16}
    search = Search({"actor_lr": [1e-4, 1e-3, 1e-2]})
    jax.clear_caches()
    jax.config.update("jax_log_compiles", True)
    try:
        runs = sweeps.sweep("awac", fields, tmp_path / "sweep", config, search, stack=2, **options)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert caplog.text.count("Compiling jit(stacked)") == 2  # the start and the step
    assert caplog.text.count("Compiling jit(act_on_batch)") == 1
    [alone] = jo.train("awac", fields, tmp_path / "alone", config | {"actor_lr": 1e-2}, **options)
    assert_same_run(runs[2].path, alone.path)
    assert len({run.return_mean for run in runs}) == 3


@pytest.mark.exact_matmul
@pytest.mark.slow
def test_any_number_of_runs_is_sharded_over_several_devices(cli, data_file, tmp_path):
    command = "sweep", "awr", "--data", data_file, "--hidden", 8, "--iteration-steps", 7, "--log-every", 5
    command += "--grid", "temperature=0.1,0.2,0.5,1,2,5,10"
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    sharded = [
        in_new_process(*command, "--steps", 20, "--stack", size, "--out", tmp_path / str(size), **devices)
        for size in (1, 3)
    ]
    plain = cli.json(*command, "--steps", 20, "--out", tmp_path / "plain")["runs"]
    for process in sharded:
        for run, reference in zip(output_of(process)["runs"], plain, strict=True):
            assert_same_run(run["path"], reference["path"])


@pytest.mark.exact_matmul
def test_a_diverged_run_is_reported_and_its_neighbours_finish(cli, sweep):
    command = *sweep, "--grid", "growth=1,1e10", "--seeds", 0, 1, 2, 3, "--stack", 8
    runs = cli.json(*command, status=1)["runs"]
    positive = [RunFolder(run["path"]).metrics()[0]["critic/q"] > 0 for run in runs[:4]]
    assert [run["status"] for run in runs] == ["finished"] * 4 + ["diverged" if x else "finished" for x in positive]
    assert 0 < sum(positive) < 4 and "no longer finite" in cli(*command, status=1).out


@pytest.mark.exact_matmul
def test_repeating_skips_and_widening_runs_only_what_is_new(cli, sweep, tmp_path):
    cli(*sweep, "--grid", "growth=1,0.5")
    before = saved_at(tmp_path / "out")
    wider = *sweep, "--grid", "discount=0.5,0.25", "--grid", "growth=0.5,1,0.25", "--seeds", 0, 1
    assert cli.json(*wider, "--dry-run")["jobs"][0]["to run"] == 10
    assert len(cli.json(*wider)["runs"]) == 12
    after = saved_at(tmp_path / "out")
    assert len(after) == 12 and before.items() < after.items()
    cli(*wider)
    assert saved_at(tmp_path / "out") == after
    assert "--batch-size was 4, now 8" in cli.error(*sweep, "--grid", "growth=1,0.5", "--batch-size", 8)
    assert "past --steps" in cli.error(*wider, "--steps", 30)


@pytest.mark.exact_matmul
def test_a_longer_sweep_resumes_its_runs(cli, sweep, data_file, tmp_path):
    cli(*sweep, "--grid", "growth=0.5", "--log-every", 20)
    runs = cli.json(*sweep, "--grid", "growth=0.5,1", "--log-every", 20, "--steps", 80, "--stack", 2)["runs"]
    [alone] = jo.train(FRAGILE, data_file, tmp_path / "alone", {"growth": 0.5}, steps=80, log_every=20)
    assert_same_run(runs[0]["path"], alone.path)


@pytest.mark.exact_matmul
def test_a_run_that_another_process_holds_is_left_alone(cli, sweep):
    held = Path(cli.json(*sweep, "--seeds", 0, 1, "--dry-run")["runs"][0]["path"])
    held.mkdir(parents=True)
    with filelock.FileLock(held / ".lock"):
        assert [run["status"] for run in cli.json(*sweep, "--seeds", 0, 1)["runs"]] == ["unfinished", "finished"]
        assert os.listdir(held) == [".lock"]


@pytest.mark.exact_matmul
@pytest.mark.slow
def test_two_processes_share_one_sweep(cli, sweep):
    command = *sweep, "--seeds", *range(12), "--steps", 300, "--log-every", 10
    for process in [in_new_process(*command) for _ in range(2)]:
        output_of(process)
    for run in cli.json(*command, "--dry-run")["runs"]:
        assert [row["step"] for row in RunFolder(run["path"]).metrics()] == list(range(10, 301, 10))


@pytest.mark.exact_matmul
@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_a_sweep_once(cli, sweep, first):
    command = *sweep, "--grid", "batch-size=2,4", "--seeds", *range(5), "--dry-run"
    parts = [[run["path"] for run in cli.json(*command, "--shard", f"{i + first}/3")["runs"]] for i in range(3)]
    assert sorted(map(len, parts)) == [3, 3, 4]
    assert sorted(path for part in parts for path in part) == sorted(run["path"] for run in cli.json(*command)["runs"])


@pytest.mark.exact_matmul
def test_wandb_records_each_run_offline(cli, sweep):
    wandb = pytest.importorskip("wandb")
    try:
        runs = cli.json(*sweep, "--grid", "growth=0.5,0.25", "--log-every", 20, "--wandb", "offline-test")["runs"]
    finally:
        wandb.teardown()
    for run, other in runs, runs[::-1]:
        [record] = Path(run["path"]).glob("wandb/offline-run-*/*.wandb")
        own, foreign = (repr(RunFolder(x["path"]).metrics()[0]["critic/q"]).encode() for x in (run, other))
        assert own in record.read_bytes() and (own == foreign or foreign not in record.read_bytes())
