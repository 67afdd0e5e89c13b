"""Sweeps: what they plan, that a run in one equals the same run alone, and that they can be repeated."""

import os
import subprocess
import sys
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from locations import FRAGILE
from processes import in_new_process, output_of

import jaxrl_offline as jo
from jaxrl_offline import sweeps
from jaxrl_offline.agents import awac, brac, cql, dt
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.options import Options
from jaxrl_offline.sweeps import Search
from jaxrl_offline.training import placement
from jaxrl_offline.training.loop import Loop, stack
from jaxrl_offline.training.problem import Problem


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


def test_real_settings_share_a_job_and_static_ones_and_datasets_split_it(cli, fields, data_file, tmp_path):
    np.savez(tmp_path / "other.npz", **fields | {"rewards": -fields["rewards"]})
    command = "sweep", "cql", "--data", data_file, tmp_path / "other.npz", "--seeds", 0, 1, 2, "--out", tmp_path / "o"
    grid = "--grid", "cql-weight=1,5,10", "--grid", "critic-lr=1e-4,3e-4", "hidden=8,8x4"
    planned = cli.json(*command, *grid, "--dry-run")
    assert [(job["job"], job["runs"]) for job in planned["jobs"]] == [
        (f"cql {data} hidden={hidden}", 18) for data in ("data", "other") for hidden in ("8", "8x4")
    ]
    assert len({run["path"] for run in planned["runs"]}) == 72 and not (tmp_path / "o").exists()
    assert planned["runs"][-1]["path"] == str(tmp_path / "o/other/cql/cql-weight=10,critic-lr=0.0003,hidden=8x4/seed-2")


def test_settings_are_read_as_users_type_them():
    typed = ["--CQL_Weight = 1, 5.0,1.0,", "lagrange=TRUE", "hidden=64 X 32", "penalty=C0", "warmup-steps=1e3"]
    shared = {"lagrange": True, "hidden": (64, 32), "penalty": "c0", "warmup_steps": 1000}
    assert Search.parse(typed).points(cql.Config()) == [{"cql_weight": weight} | shared for weight in (1.0, 5.0)]
    assert Search({"alpha": [None, 2]}).points(brac.Config()) == [{"alpha": None}, {"alpha": 2.0}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid", "alpah=1,2"], "Did you mean alpha?"),
        (["--grid", "divergence=kl,mdd"], "Did you mean mmd?"),
        (["--grid", "divergence=kl,support"], "discrete"),
        (["--grid", "alpha=1,-2"], "--alpha must be at least 0"),
        (["--grid", "alpha=1;2"], "cannot be '1;2'"),
        (["--grid", "alpha=1,,2"], "cannot be ''"),
        (["--grid", "alpha=1e999"], "finite"),
        (["--grid", "samples=2.5"], "whole numbers"),
        (["--grid", "alpha"], "NAME=V1,V2"),
        (["--grid", "seed=0,1"], "Use --seeds"),
        (["--grid", "actor-lr=1", "--random", "actor_lr=1:2"], "swept twice"),
        (["--random", "alpha=log:0:1"], "above 0"),
        (["--random", "alpha=1,2"], "cannot be '1,2'"),
        (["--random", "divergence=kl:js"], "use --grid"),
        (["--random", "alpha=1:2", "--trials", 10**12], "1 to 20,000 runs"),
        (["--shard", "3/2"], "--shard takes"),
        (["--slurm", "--slurm-options", "account"], "NAME=VALUE"),
    ],
)
def test_a_bad_sweep_fails_before_anything_runs(cli, data_file, tmp_path, flags, message):
    assert message in cli.error("sweep", "brac", "--data", data_file, "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_random_search_is_even_on_its_scale_and_keeps_its_draws_when_widened():
    ranges = {"critic-lr": ("log", 1e-6, 1e-2), "action-samples": (1, 4)}
    points = Search(random=ranges | {"cql-weight": (0, 8)}, trials=2000).points(cql.Config())
    quartiles = {name: np.quantile([x[name] for x in points], [0.25, 0.5, 0.75]) for name in points[0]}
    np.testing.assert_allclose(np.log10(quartiles["critic_lr"]), [-5, -4, -3], atol=0.15)
    np.testing.assert_allclose(quartiles["cql_weight"], [2, 4, 6], atol=0.3)
    np.testing.assert_allclose(np.bincount([x["action_samples"] for x in points]), [0, 500, 500, 500, 500], atol=60)
    fewer = Search(random=ranges, trials=5).points(cql.Config())
    assert all(few.items() < many.items() for few, many in zip(fewer, points, strict=False))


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


def test_each_device_holds_its_share_of_the_runs():
    program = """
import jax, numpy as np, jaxrl_offline as jo
from jaxrl_offline.agents import bc
from jaxrl_offline.training import Options, loop, placement, problem
task = problem.Problem.create(jo.collect("Pendulum-v1", episodes=1), Options())
devices, width, _ = placement.place(7, lambda: placement.RunBytes(1, 1), stack=3)
start = loop.Loop(bc.make, task.spec, devices=devices).start
count = start(loop.stack([bc.Config(hidden=(2,))] * width), np.arange(width), task.replay).metric_count
assert [(x.device.id, x.data.shape) for x in count.addressable_shards] == [(i, (3,)) for i in range(3)]
"""
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | devices)


@given(st.integers(1, 300), st.integers(1, 8), st.integers(1, 50))
def test_stacks_fit_in_memory_and_are_as_few_as_can_be(runs, devices, fitting):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        patch.setattr(jax, "local_devices", lambda: list(range(devices)))
        patch.setattr(placement, "free_bytes", lambda _: 1000 * fitting + 999)
        used, width, threads = placement.place(runs, lambda: placement.RunBytes(1000, 1))
    assert len(used) == min(runs, devices) and width % len(used) == 0 and threads == 1
    assert width <= fitting * len(used) and -(-runs // width) == -(-runs // (fitting * len(used)))


def test_the_memory_bound_covers_what_xla_allocates(fields):
    problem, config = Problem.create(jo.load_dataset(fields), Options()), awac.Config(hidden=(64, 64))
    loop, configs, seeds = Loop(awac.make, problem.spec), stack([config] * 4), np.arange(4, dtype=np.uint32)
    loop.advance(configs, seeds, loop.start(configs, seeds, problem.replay), np.ones(4, bool), problem.replay, 0, 1)
    memory = list(loop._programs.values())[-1].memory_analysis()
    allocated = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert (
        allocated
        < 4 * placement.bytes_per_run(awac.make(config, problem.spec), config, problem.replay).device
        < 20 * allocated
    )


def test_a_diverged_run_is_reported_and_its_neighbours_finish(cli, sweep):
    command = *sweep, "--grid", "growth=1,1e10", "--seeds", 0, 1, 2, 3, "--stack", 8
    runs = cli.json(*command, status=1)["runs"]
    positive = [RunFolder(run["path"]).metrics()[0]["critic/q"] > 0 for run in runs[:4]]
    assert [run["status"] for run in runs] == ["finished"] * 4 + ["diverged" if x else "finished" for x in positive]
    assert 0 < sum(positive) < 4 and "no longer finite" in cli(*command, status=1).out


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


def test_a_longer_sweep_resumes_its_runs(cli, sweep, data_file, tmp_path):
    cli(*sweep, "--grid", "growth=0.5", "--log-every", 20)
    runs = cli.json(*sweep, "--grid", "growth=0.5,1", "--log-every", 20, "--steps", 80, "--stack", 2)["runs"]
    [alone] = jo.train(FRAGILE, data_file, tmp_path / "alone", {"growth": 0.5}, steps=80, log_every=20)
    assert_same_run(runs[0]["path"], alone.path)


def test_a_run_that_another_process_holds_is_left_alone(cli, sweep):
    held = Path(cli.json(*sweep, "--seeds", 0, 1, "--dry-run")["runs"][0]["path"])
    held.mkdir(parents=True)
    with filelock.FileLock(held / ".lock"):
        assert [run["status"] for run in cli.json(*sweep, "--seeds", 0, 1)["runs"]] == ["unfinished", "finished"]
        assert os.listdir(held) == [".lock"]


def test_two_processes_share_one_sweep(cli, sweep):
    command = *sweep, "--seeds", *range(12), "--steps", 300, "--log-every", 10
    for process in [in_new_process(*command) for _ in range(2)]:
        output_of(process)
    for run in cli.json(*command, "--dry-run")["runs"]:
        assert [row["step"] for row in RunFolder(run["path"]).metrics()] == list(range(10, 301, 10))


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_a_sweep_once(cli, sweep, first):
    command = *sweep, "--grid", "batch-size=2,4", "--seeds", *range(5), "--dry-run"
    parts = [[run["path"] for run in cli.json(*command, "--shard", f"{i + first}/3")["runs"]] for i in range(3)]
    assert sorted(map(len, parts)) == [3, 3, 4]
    assert sorted(path for part in parts for path in part) == sorted(run["path"] for run in cli.json(*command)["runs"])


def test_datasets_of_one_name_stay_apart(cli, fields, data_file, tmp_path):
    (tmp_path / "other").mkdir()
    np.savez(tmp_path / "other/data.npz", **fields | {"rewards": -fields["rewards"]})
    command = "sweep", "bc", "--out", tmp_path / "out", "--dry-run", "--data", data_file
    assert len({run["path"] for run in cli.json(*command, tmp_path / "other/data.npz")["runs"]}) == 2
    assert "the same data" in cli.error(*command, data_file)


def test_planning_claims_no_accelerator(data_file, tmp_path):
    program = f"""
import jax
from jaxrl_offline.cli import main
from jaxrl_offline.agents import registry
for agent in registry.BUILT_IN:
    assert main(["sweep", agent, "--data", {str(data_file)!r}, "--env", "Pendulum-v1", "--out", "x", "--dry-run"]) == 0
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL, cwd=tmp_path)


def test_tensorboard_has_each_row_once_after_a_resume(fields, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    for steps in 20, 40:
        [run] = jo.train(FRAGILE, fields, tmp_path, {"ramp": 0}, steps=steps, log_every=10, tensorboard=True)
    logged = events.EventAccumulator(f"{run.path}/tensorboard").Reload().Tensors("drift")
    values = [(event.step, *event.tensor_proto.float_val) for event in logged]
    np.testing.assert_allclose(values, [(row["step"], row["drift"]) for row in RunFolder(run.path).metrics()], 1e-6)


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


def test_a_transformer_is_planned_by_what_it_holds_at_once(fields):
    problem, config = Problem.create(jo.load_dataset(fields), Options()), dt.Config()
    agent = dt.make(config, problem.spec)

    def step(state):
        return agent.update(jax.random.key(0), state, agent.sample(jax.random.key(0), problem.replay, config))

    memory = jax.jit(step).lower(jax.eval_shape(agent.init, jax.random.key(0))).compile().memory_analysis()
    planned = placement.bytes_per_run(agent, config, problem.replay)
    assert memory.temp_size_in_bytes < planned.device < 10 * memory.temp_size_in_bytes
    assert planned.host == pytest.approx(memory.output_size_in_bytes, rel=0.01)
