"""Every test is kept on this machine, and shares these settings and fixtures."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest

# Importing it closes the log handlers that exist by then, and absl's would take pytest's captured stream with it.
import submitit  # noqa: F401
from locations import STORED

pytest.register_assert_rewrite("agent_oracles", "comparing", "oracle", "processes")

# Shared by the workers and by every command that a test starts, so each program compiles once.
_cache = tempfile.TemporaryDirectory(prefix="jaxrl-offline-tests-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The workers fill the cores already, and these libraries' threads spin while they wait for one.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_CONFIG_DIR=_cache.name)
os.environ.update(WANDB_CACHE_DIR=_cache.name, WANDB_DATA_DIR=_cache.name)

# The tests compile far more than they run, and XLA's older CPU emitters compile in about half the time.
# XLA aborts on a flag that it does not know, so the flag is tried first. Workers inherit the answer.
if "XLA_FLAGS" not in os.environ:
    _quick = {"XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false"}
    _probe = [sys.executable, "-c", "import jax; jax.jit(abs)(1)"]
    _is_known = subprocess.run(_probe, env=os.environ | _quick, capture_output=True).returncode == 0
    os.environ["XLA_FLAGS"] = _quick["XLA_FLAGS"] if _is_known else ""

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (quick := item.get_closest_marker("slow_except")) and item.callspec.id not in quick.args:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test reads the user's datasets, or looks up any host but this machine."""
    home = tmp_path_factory.mktemp("home")
    for name in "JAXRL_OFFLINE_CACHE", "D4RL_DATASET_DIR", "MINARI_DATASETS_PATH":
        monkeypatch.setenv(name, str(home / name.lower()))
    monkeypatch.delenv("JAXRL_OFFLINE_D4RL_MIRROR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"A test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(autouse=True)
def quick_compilation(request):
    if not request.node.get_closest_marker("quick_compilation"):
        yield
        return
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def precision(request):
    if not request.node.get_closest_marker("exact_matmul"):
        yield
        return
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets and reference values."""
    folder = os.environ.get("JAXRL_OFFLINE_TEST_DATA")
    if not folder:
        pytest.skip("JAXRL_OFFLINE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def fields():
    """A small dataset in D4RL's layout, with Pendulum's sizes."""
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(201, 3)).astype(np.float32)
    return {
        "observations": observations[:-1].copy(),
        "actions": rng.uniform(-2, 2, (200, 1)).astype(np.float32),
        "rewards": rng.uniform(size=200).astype(np.float32),
        "terminals": np.arange(200) % 50 == 49,
        "timeouts": np.arange(200) % 50 == 19,
        "next_observations": observations[1:].copy(),
    }


@pytest.fixture
def data_file(fields, tmp_path):
    np.savez(tmp_path / "data.npz", **fields)
    return tmp_path / "data.npz"


@pytest.fixture(scope="session")
def pendulum():
    import jaxrl_offline as jo

    return jo.collect("Pendulum-v1", episodes=200)


class Command:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *args, status=0):
        from jaxrl_offline.cli import main

        self._capsys.readouterr()
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as exit:
            code = exit.code
        output = self._capsys.readouterr()
        assert code == status, output.err
        return output

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).out)

    def error(self, *args):
        output = self(*args, status=2)
        assert output.out == ""
        return output.err


@pytest.fixture
def cli(capsys):
    return Command(capsys)


@pytest.fixture
def stored_run(tmp_path):
    return shutil.copytree(STORED / "run-v1/cql", tmp_path / "run") / "seed-0"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table_run(cli, tmp_path, monkeypatch):
    """A run trained on log.csv, in the working folder."""
    import pandas as pd

    rng = np.random.default_rng(0)
    table = {"id": 10**17 + np.arange(200), "obs_0": rng.normal(size=200).round(2), "action": rng.integers(2, size=200)}
    pd.DataFrame(table | {"reward": rng.random(200), "propensity": 0.5}).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.chdir(tmp_path)
    cli("train", "bc", "--data", "log.csv", "--hidden", 4, "--steps", 2, "--holdout", 0.5, "--out", "run")
    return tmp_path / "run/seed-0"
