"""The commands work together, and bad flags are refused."""

import os
import subprocess
import sys

import numpy as np
import pytest
from locations import FRAGILE

import jaxrl_offline as jo


def test_collect_train_evaluate_and_collect_again(cli, tmp_path):
    data, out = tmp_path / "log.hdf5", tmp_path / "[bold]runs"
    assert cli.json("data", "collect", "--env", "Pendulum-v1", "--episodes", 3, "--out", data)["transitions"] == 600
    assert "3 (0 terminal, 3 cut off)" in cli("data", "inspect", data).out

    train = ("train", "bc", "--data", data, "--env", "Pendulum-v1", "--steps", 20, "--hidden", 8, 4, "--out", out)
    output = cli(*train, "--seeds", 2, 10)
    assert str(out / "seed-10") in output.out and "Action bounds [-2, 2], from Pendulum-v1" in output.err
    runs = cli.json(*train, "--seeds", 2, 10)["runs"]
    assert [(run["seed"], run["status"], run["normalized_score"]) for run in runs] == [
        (2, "finished", None),
        (10, "finished", None),
    ]
    assert runs[0]["config"]["hidden"] == [8, 4] and runs[0]["steps_per_second"] > 0
    assert [run["return_mean"] for run in cli.json("evaluate", out)["runs"]] == [run["return_mean"] for run in runs]
    assert "has 4 observation values" in cli.error("evaluate", out, "--env", "CartPole-v1")

    again = ("data", "collect", "--env", "Pendulum-v1", "--episodes", 2, "--out", data, "--policy", out / "seed-2")
    assert "exists" in cli.error(*again)
    assert "no density" in cli(*again, "--overwrite").err
    cli(*again, "--noise", 0.05, "--overwrite")
    rows = jo.load_dataset(data).transitions
    assert np.std(rows.action - jo.load_policy(out / "seed-2")(rows.observation)) == pytest.approx(0.1, rel=0.15)


def test_the_main_job_reports_a_d4rl_score(cli, shared, tmp_path):
    data = shared / "data/d4rl/hopper-medium-v2.hdf5"
    [run] = cli.json("train", "cql", "--data", data, "--env", "d4rl:hopper", "--steps", 5, "--out", tmp_path)["runs"]
    assert run["normalized_score"] == pytest.approx(100 * (run["return_mean"] + 20.272305) / 3254.572305)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cql-wieght", 1], "--cql-wieght"),
        (["--discount", 1], "--discount must be below 1"),
        (["--actor-lr", "nan"], "--actor-lr must be finite"),
        (["--hidden", 8, 0], "--hidden must be at least 1"),
        (["--steps", 0], "--steps must be at least 1"),
        (["--seeds"], "--seeds needs at least one"),
        (["--seeds", 1, 1], "twice"),
        (["--env", "d4rl:hopper"], "has 11 observation values and 3 action dimensions"),
        (["--action-low", -1, "--action-high", 1], "actions, row"),
        (["--action-low", 3, "--action-high", -3], "low at most high"),
        (["--action-low", -2, -2], "--action-low takes one"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(cli, data_file, tmp_path, flags, message):
    assert message in cli.error("train", "cql", "--data", data_file, "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_unknown_names_get_suggestions(cli, tmp_path):
    assert "Did you mean cql?" in cli.error("train", "cqll")
    assert "Did you mean train?" in cli.error("trian")
    assert "no such file" in cli.error("data", "inspect", tmp_path / "absent.hdf5")
    assert "holds no runs" in cli.error("evaluate", tmp_path)


def test_help_comes_from_the_config(cli):
    assert "data collect" in cli("--help").out
    assert "ensemble" in cli("train", "--help").out
    assert "--cql-weight" in cli("train", "cql", "--help").out


def test_a_run_never_names_code_to_execute(cli, data_file, tmp_path):
    cli("train", FRAGILE, "--data", data_file, "--env", "Pendulum-v1", "--steps", 5, "--out", tmp_path)
    assert "--agent" in cli.error("evaluate", tmp_path)
    assert cli.json("evaluate", tmp_path, "--agent", FRAGILE, "--episodes", 1)["return_mean"] < 0


def test_importing_changes_nothing_global_and_help_needs_no_jax():
    program = """
import logging, os, sys
import jaxrl_offline.cli
jaxrl_offline.cli.main(["--help"])
assert "jax" not in sys.modules
import chex, flax.linen, gymnasium, h5py, jax, optax
before = dict(os.environ), dict(jax.config.values), list(logging.root.handlers)
from jaxrl_offline import *
import jaxrl_offline.cli.train
assert before == (dict(os.environ), dict(jax.config.values), list(logging.root.handlers))
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.slow
def test_the_command_keeps_what_it_compiles_unless_told_not_to(data_file, tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    for enabled in "false", "true":
        own = variables | {"JAXRL_OFFLINE_CACHE": str(tmp_path / enabled)}
        own |= {"JAX_ENABLE_COMPILATION_CACHE": "false"} if enabled == "false" else {}
        command = "train", "bc", "--data", data_file, "--hidden", "2", "--steps", "1"
        command += "--out", tmp_path / f"run-{enabled}"
        subprocess.run([sys.executable, "-m", "jaxrl_offline", *command], env=own, check=True, capture_output=True)
        assert any((tmp_path / enabled).glob("compiled/*stacked*")) == (enabled == "true")


def test_training_does_not_wait_for_what_only_judging_needs(data_file, tmp_path):
    program = """
import sys
from jaxrl_offline.cli import main
assert not main(["train", "bc", "--data", sys.argv[1], "--out", sys.argv[2], "--steps", "1", "--hidden", "4"])
assert not {"scipy.special", "scipy.sparse", "lightgbm", "jaxrl_offline.ope.bandit"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, data_file, tmp_path], check=True, stdout=subprocess.DEVNULL)
