"""Absurd sizes, full disks and interruptions end a command with one line."""

import signal
from pathlib import Path

import jax
import pandas as pd
import pytest
from processes import run_main, run_program

import jaxrl_offline as jo
from jaxrl_offline.estimators import rank_policies
from jaxrl_offline.policy.trained import Policy


def files_limited_to(size):
    """Code that fills the disk. Python would leave truncated bytecode there, which breaks every later import."""
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    return f"import resource, sys; sys.dont_write_bytecode = True; {limit}"


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_bad_arguments_of_an_environment_get_one_line(cli, tmp_path):
    message = cli.error("data", "collect", "--env", 'Pendulum-v1{"g":"x"}', "--out", tmp_path / "a.npz")
    assert "fails with these arguments" in message


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_ctrl_c_during_an_import_that_swallows_errors_still_stops(tmp_path):
    (tmp_path / "agent.py").write_text("import slow, time\ntime.sleep(60)")
    (tmp_path / "slow.py").write_text(f"import signal\ntry: signal.raise_signal({signal.SIGINT:d})\nexcept: pass")
    as_in_a_terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    done = run_main("train", tmp_path / "agent.py", before=f"sys.path.append({str(tmp_path)!r}); {as_in_a_terminal}")
    assert (done.returncode, len(done.stderr.splitlines())) == (130, 1)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_minari_on_a_full_disk_gives_status_3(data_file, tmp_path):
    done = run_main("data", "convert", data_file, tmp_path / "a-v0", before=files_limited_to(20_000))
    assert done.returncode == 3 and not list((tmp_path / "a-v0").iterdir())


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@pytest.mark.parametrize(
    "flags",
    [("--hidden", 10**6, 10**6), ("--batch-size", 10**9), ("--batch-size", 10**20), ("--eval-episodes", 10**12)],
    ids=lambda flags: flags[0],
)
def test_absurd_sizes_are_refused_and_leave_nothing(data_file, cli, tmp_path, flags):
    for words in ("train", "cql"), ("sweep", "cql", "--dry-run"):
        assert flags[0] in cli.error(*words, "--data", data_file, "--out", tmp_path / "runs", *flags)
    assert not (tmp_path / "runs").exists()


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_absurd_numbers_of_episodes_and_actions_are_refused(cli, tmp_path):
    flags = "--env", "Pendulum-v1", "--out", tmp_path / "a.npz"
    assert "limit" in cli.error("data", "collect", *flags, "--episodes", 10**12)
    log = pd.DataFrame({"obs": 0, "action": range(10_000), "reward": 0, "propensity": 1e-4})
    log.to_csv(tmp_path / "a.csv")
    assert "10,000 actions" in cli.error("ope", "bandit", tmp_path / "a.csv", "--target", "uniform")
    with pytest.raises(jo.InputError, match="10,000 actions"):
        rank_policies({"a": log.action}, jo.load_dataset(log))


@pytest.mark.parametrize("limit", [2000, 20_000])
def test_a_workbook_on_a_full_disk_gets_one_line(table_run, limit):
    done = run_program("predict", table_run, "log.csv", "--out", "advice.xlsx", program=files_limited_to(limit))
    assert done.returncode == 3 and b"Traceback" not in done.stderr and not list(Path().glob("*advice*"))


def test_a_device_out_of_memory_gets_one_line(cli, table_run, monkeypatch):
    def exhausted(*args, **kwargs):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 GiB\nand a long dump")

    monkeypatch.setattr(Policy, "step", exhausted)
    error = cli.error("predict", table_run, "log.csv", "--out", "advice.csv")
    assert "out of memory" in error and "dump" not in error and not Path("advice.csv").exists()


def test_an_agents_setting_may_not_hide_a_flag_of_the_command(cli, data_file, tmp_path):
    agent = tmp_path / "own.py"
    lines = "from flax import struct", "from jaxrl_offline.agents.bc import Config as Base, make", "@struct.dataclass"
    agent.write_text("\n".join([*lines, "class Config(Base):", "    reward_scale: float = 2.0"]))
    assert "--reward-scale is a flag" in cli.error("train", agent, "--data", data_file, "--out", tmp_path / "run")
