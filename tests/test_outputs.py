"""No output replaces a file unasked, loses digits or mixes with another, and a run is found from anywhere."""

import os
import shutil
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from processes import run_program

import jaxrl_offline as jo
from jaxrl_offline._util import files
from jaxrl_offline.policy.trained import Policy


@pytest.fixture
def table_run(cli, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = {"id": 10**17 + np.arange(200), "obs_0": rng.normal(size=200).round(2), "action": rng.integers(2, size=200)}
    pd.DataFrame(table | {"reward": rng.random(200), "propensity": 0.5}).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.chdir(tmp_path)
    cli("train", "bc", "--data", "log.csv", "--hidden", 4, "--steps", 2, "--holdout", 0.5, "--out", "run")
    return tmp_path / "run/seed-0"


def test_two_writers_of_one_file_leave_one_whole(tmp_path):
    with files.replacing(tmp_path / "out") as first:
        first.write(b"long and first")
        with files.replacing(tmp_path / "out") as second:
            second.write(b"short")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"long and first"]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("mine.html", ["table", "run", "--html", "mine.html"]),
        ("mine.html", ["ope", "bandit", "log.csv", "--target", "uniform", "--html", "mine.html"]),
        ("policy.schema.json", ["export", "run", "--out", "policy"]),
    ],
)
def test_a_file_is_replaced_only_when_asked(cli, table_run, tmp_path, name, command):
    (tmp_path / name).write_text("mine")
    assert "--overwrite" in cli.error(*command) and (tmp_path / name).read_text() == "mine"
    cli(*command, "--overwrite")
    assert (tmp_path / name).read_text() != "mine"


def test_a_workbook_keeps_long_ids_as_text_and_numbers_as_numbers(cli, table_run):
    openpyxl = pytest.importorskip("openpyxl")
    log = pd.read_csv("log.csv")
    log.to_parquet("log.parquet")
    for source in "log.csv", "log.parquet":
        cli("predict", table_run, source, "--out", "advice.xlsx", "--overwrite")
        _, *rows = openpyxl.load_workbook("advice.xlsx").active.values
        assert [row[:2] for row in rows] == list(zip(map(str, log.id), log.obs_0, strict=True))


def test_a_runs_data_are_found_from_another_folder(cli, table_run, monkeypatch):
    command = "ope", "policy", table_run, "--steps", 20, "--hidden", 4
    here = cli(*command).out
    monkeypatch.chdir(table_run)
    assert cli(*command).out.split()[-20:] == here.split()[-20:]


def test_an_agents_file_imports_the_one_beside_it(cli, data_file, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # so that the path is put back afterwards
    (tmp_path / "beside_the_agent.py").write_text("from jaxrl_offline.agents.bc import Config, make")
    (tmp_path / "mine.py").write_text("from beside_the_agent import Config, make")
    [result] = cli.json(
        "train", tmp_path / "mine.py", "--data", data_file, "--hidden", 4, "--steps", 2, "--out", tmp_path / "run"
    )["runs"]
    assert result["status"] == "finished"


def test_a_simulator_that_changes_its_argument_leaves_the_log_alone():
    class Scaling(gymnasium.Wrapper):
        def step(self, action):
            action *= 0.1
            return super().step(action)

    data = jo.collect(lambda: Scaling(gymnasium.make("Pendulum-v1")), 1, lambda x: np.ones((len(x), 1)))
    assert (data.steps.action == 1).all()


def test_too_many_episodes_are_refused_before_any_memory_is_taken():
    with pytest.raises(jo.InputError, match="limit"):
        jo.evaluate(lambda x: np.zeros((len(x), 1)), "Pendulum-v1", 10**12)


@pytest.mark.parametrize("limit", [2000, 20_000])
def test_a_workbook_on_a_full_disk_gets_one_line(table_run, limit):
    full = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    done = run_program("predict", table_run, "log.csv", "--out", "advice.xlsx", program=full)
    assert done.returncode == 3 and b"Traceback" not in done.stderr and not list(Path().glob("*advice*"))


def test_a_files_name_that_is_not_utf8_gets_one_line(cli, table_run):
    name = shutil.copy("log.csv", os.fsdecode(b"caf\xe9.csv"))
    for words in ["ope", "bandit", name, "--target", "uniform"], ["predict", table_run, name, "--out", "advice.csv"]:
        assert "is not UTF-8. Rename" in cli.error(*words)


def test_the_compilation_cache_heals(table_run):
    def entries():
        done = run_program("predict", table_run, "log.csv", "--out", "advice.csv", "--overwrite", **everything)
        assert done.returncode == 0 and b"Warning" not in done.stderr
        return {x.name: x.stat().st_size for x in folder.glob("*-cache")}

    everything = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    folder = files.cache_folder() / "compiled"
    whole = entries()
    (folder / max(whole, key=whole.get)).write_bytes(b"cut")
    (folder / "stray-cache").write_bytes(b"with no time of access")
    mended = entries()
    assert mended.keys() == whole.keys() and min(mended.values()) > 100


def test_a_device_out_of_memory_gets_one_line(cli, table_run, monkeypatch):
    def exhausted(*args, **kwargs):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 GiB\nand a long dump")

    monkeypatch.setattr(Policy, "step", exhausted)
    error = cli.error("predict", table_run, "log.csv", "--out", "advice.csv")
    assert "out of memory" in error and "dump" not in error and not Path("advice.csv").exists()


def test_a_simulator_that_a_name_implies_gives_its_bounds_and_the_run_repeats(cli, tmp_path):
    pytest.importorskip("mujoco")
    rng = np.random.default_rng(0)
    log = jo.Dataset.from_arrays(rng.normal(size=(50, 11)), rng.uniform(-0.5, 0.5, (50, 3)), np.ones(50), np.zeros(50))
    jo.save_dataset(log, tmp_path / "hopper_medium-v2.hdf5")
    flags = "--data", tmp_path / "hopper_medium-v2.hdf5", "--hidden", 4, "--steps", 2, "--eval-episodes", 1
    cli("train", "bc", *flags, "--out", tmp_path / "a")
    cli("train", "bc", "--config", tmp_path / "a/seed-0/config.json", "--out", tmp_path / "b")
    first, again = (jo.training.RunFolder(tmp_path / name / "seed-0").record.to_json() for name in "ab")
    assert first["action_space"] == again["action_space"] == {"low": [-1] * 3, "high": [1] * 3}
