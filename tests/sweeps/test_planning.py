"""A sweep's flags become the right jobs, or are refused before anything runs."""

import subprocess
import sys

import numpy as np
import pytest

from jaxrl_offline.agents import brac, cql
from jaxrl_offline.sweeps import Search

pytestmark = pytest.mark.exact_matmul


@pytest.mark.quick_compilation
def test_a_line_break_never_reaches_slurm(data_file, cli, tmp_path):
    for flags in ("--out", tmp_path / "a\nb"), ("--out", tmp_path / "a", "--slurm-partition", "a\nb"):
        assert "line break" in cli.error("sweep", "bc", "--data", data_file, "--slurm", *flags)


def test_real_settings_share_a_job_and_static_ones_and_datasets_split_it(cli, fields, data_file, tmp_path):
    np.savez(tmp_path / "other.npz", **fields | {"rewards": -fields["rewards"]})
    command = "sweep", "cql", "--data", data_file, tmp_path / "other.npz", "--seeds", 0, 1, 2, "--out", tmp_path / "o"
    grid = "--grid", "cql-weight=1,5,10", "--grid", "critic-lr=1e-4,3e-4", "hidden=8,8x4"
    planned = cli.json(*command, *grid, "--dry-run", "--slurm")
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


def test_datasets_of_one_name_stay_apart(cli, fields, data_file, tmp_path):
    (tmp_path / "other").mkdir()
    np.savez(tmp_path / "other/data.npz", **fields | {"rewards": -fields["rewards"]})
    command = "sweep", "bc", "--out", tmp_path / "out", "--dry-run", "--data", data_file
    assert len({run["path"] for run in cli.json(*command, tmp_path / "other/data.npz")["runs"]}) == 2
    assert "the same data" in cli.error(*command, data_file)


def test_planning_claims_no_accelerator(data_file, tmp_path):
    program = f"""
import jax
from jaxrl_offline import sweeps
from jaxrl_offline.agents import registry
for agent in registry.FOR_EPISODES:
    assert sweeps.plan(agent, {str(data_file)!r}, "x", env="Pendulum-v1")
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL, cwd=tmp_path)
