"""Damaged files, careless paths and absurd sizes get one line, and nothing is lost or run."""

import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from locations import STORED
from processes import run_main

import jaxrl_offline as jo
from jaxrl_offline._util import machine
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.estimators import rank_policies
from jaxrl_offline.runs import trackers
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


@pytest.fixture
def stored_run(tmp_path):
    return shutil.copytree(STORED / "run-v1/cql", tmp_path / "run") / "seed-0"


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.fixture
def trap(tmp_path, monkeypatch):
    (tmp_path / "mymodule.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield "mymodule"
    assert sys.modules.pop("mymodule", None) is None


def test_no_module_that_a_run_or_a_dataset_names_is_imported(stored_run, fields, trap, cli, tmp_path):
    edit(stored_run / "config.json", lambda x: x | {"env": f"{trap}:Pendulum-v1"})
    assert "imports mymodule" in cli.error("evaluate", stored_run)
    np.savez(tmp_path / "a.npz", **fields, **{"metadata/jaxrl_offline": json.dumps({"env": f"{trap}:Pendulum-v1"})})
    output = cli("sweep", "bc", "--data", tmp_path / "a.npz", "--out", tmp_path / "runs", "--dry-run")
    assert "imports mymodule" in output.err


def test_a_home_is_expanded_before_a_path_is_checked(stored_run, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(stored_run.parent)
    (tmp_path / "keep.bin").write_text("mine")
    assert "exists" in cli.error("export", stored_run, "--out=~/keep.bin")
    cli("table", stored_run, "--html=~/r.html")
    assert (tmp_path / "keep.bin").read_text() == "mine" and (tmp_path / "r.html").exists() and not Path("~").exists()


def test_overwrite_never_destroys_a_run_or_other_files(stored_run, data_file, cli, tmp_path):
    before = (stored_run / "policy.npz").read_bytes()
    (tmp_path / "link.npz").symlink_to(stored_run / "policy.npz")
    assert "part of the run" in cli.error("export", stored_run, "--out", stored_run / "policy.npz", "--overwrite")
    assert "part of the run" in cli.error("data", "convert", data_file, tmp_path / "link.npz", "--overwrite")
    assert (stored_run / "policy.npz").read_bytes() == before

    for flags in (), ("--overwrite",):
        cli("data", "convert", data_file, tmp_path / "a-v0", *flags)
    assert "source" in cli.error("data", "convert", tmp_path / "a-v0/data", tmp_path / "a-v0", "--overwrite")
    (tmp_path / "a-v0/data/notes.txt").write_text("mine")
    assert "notes.txt" in cli.error("data", "convert", data_file, tmp_path / "a-v0", "--overwrite")


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_cut_policy_is_restored_and_lost_metrics_are_said(data_file, cli, tmp_path, command):
    flags = command, "bc", "--data", data_file, "--out", tmp_path / "runs", "--steps", 2, "--hidden", 2
    run = Path(cli.json(*flags)["runs"][0]["path"])
    action = jo.load_policy(run)([1, 2, 3])
    os.truncate(run / "policy.npz", 100)
    os.truncate(run / "metrics.jsonl", 0)
    assert "train command restores it" in cli.error("export", run)
    said = cli(*flags).err
    assert "restored from state.npz" in said and "lost its rows" in said
    assert jo.load_policy(run)([1, 2, 3]) == action


def test_any_flipped_byte_of_an_npz_is_harmless_or_refused(fields, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **{name: values[:2] for name, values in fields.items()})
    whole, expected = (tmp_path / "a.npz").read_bytes(), jo.load_dataset(tmp_path / "a.npz")
    refused = 0
    for place in range(0, len(whole), 3):
        (tmp_path / "a.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            assert jo.load_dataset(tmp_path / "a.npz").steps.reward.tolist() == expected.steps.reward.tolist()
        except jo.InputError:
            refused += 1
    assert refused > len(whole) / 9


def test_a_key_added_to_or_missing_from_a_runs_files_gets_one_line(stored_run, cli):
    whole = json.loads((stored_run / "config.json").read_text())
    for name in whole.keys() - {"versions", "device"}:
        edit(stored_run / "config.json", lambda _, name=name: {key: x for key, x in whole.items() if key != name})
        assert "config.json" in cli.error("table", stored_run)
    edit(stored_run / "config.json", lambda _: whole)
    edit(stored_run / "status.json", lambda x: x | {"comment": "good"})
    assert "status.json: comment" in cli.error("table", stored_run)


def test_bad_arguments_of_an_environment_get_one_line(cli, tmp_path):
    message = cli.error("data", "collect", "--env", 'Pendulum-v1{"g":"x"}', "--out", tmp_path / "a.npz")
    assert "fails with these arguments" in message


def test_ctrl_c_during_an_import_that_swallows_errors_still_stops(tmp_path):
    (tmp_path / "agent.py").write_text("import slow, time\ntime.sleep(60)")
    (tmp_path / "slow.py").write_text(f"import signal\ntry: signal.raise_signal({signal.SIGINT:d})\nexcept: pass")
    as_in_a_terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    done = run_main("train", tmp_path / "agent.py", before=f"sys.path.append({str(tmp_path)!r}); {as_in_a_terminal}")
    assert (done.returncode, len(done.stderr.splitlines())) == (130, 1)


def test_minari_on_a_full_disk_gives_status_3(data_file, tmp_path):
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (20_000, 20_000))"
    done = run_main("data", "convert", data_file, tmp_path / "a-v0", before=limit)
    assert done.returncode == 3 and not list((tmp_path / "a-v0").iterdir())


def test_a_line_break_never_reaches_slurm(data_file, cli, tmp_path):
    for flags in ("--out", tmp_path / "a\nb"), ("--out", tmp_path / "a", "--slurm-partition", "a\nb"):
        assert "line break" in cli.error("sweep", "bc", "--data", data_file, "--slurm", *flags)


def test_a_long_japanese_name(data_file, cli, tmp_path):
    data = data_file.rename(tmp_path / f"{'語' * 60}.npz")
    flags = "--steps", 1, "--hidden", 2, "--env", "Pendulum-v1", "--eval-episodes", 1
    cli("sweep", "bc", "--data", data, "--out", tmp_path / "runs", *flags)
    cli("table", tmp_path / "runs", "--html", tmp_path / f"{'語' * 82}.html")
    assert "語" * 60 in (tmp_path / f"{'語' * 82}.html").read_text()


@pytest.mark.parametrize(
    "flags",
    [("--hidden", 10**6, 10**6), ("--batch-size", 10**9), ("--batch-size", 10**20), ("--eval-episodes", 10**12)],
    ids=lambda flags: flags[0],
)
def test_absurd_sizes_are_refused_and_leave_nothing(data_file, cli, tmp_path, flags):
    for words in ("train", "cql"), ("sweep", "cql", "--dry-run"):
        assert flags[0] in cli.error(*words, "--data", data_file, "--out", tmp_path / "runs", *flags)
    assert not (tmp_path / "runs").exists()


def test_absurd_numbers_of_episodes_and_actions_are_refused(cli, tmp_path):
    flags = "--env", "Pendulum-v1", "--out", tmp_path / "a.npz"
    assert "limit" in cli.error("data", "collect", *flags, "--episodes", 10**12)
    log = pd.DataFrame({"obs": 0, "action": range(10_000), "reward": 0, "propensity": 1e-4})
    log.to_csv(tmp_path / "a.csv")
    assert "10,000 actions" in cli.error("ope", "bandit", tmp_path / "a.csv", "--target", "uniform")
    with pytest.raises(jo.InputError, match="10,000 actions"):
        rank_policies({"a": log.action}, jo.load_dataset(log))


def test_returns_that_differ_by_rounding_have_no_range():
    lengths = np.tile([3, 7], 5)
    terminal = np.isin(np.arange(50), lengths.cumsum() - 1)
    data = jo.Dataset.from_arrays(np.zeros(50), np.zeros(50), 1 / np.repeat(lengths, lengths), terminal)
    assert np.ptp(data.episode_returns) > 0 and Problem.create(data, Options()).spec.return_range == 0


def test_iql_on_sparse_rewards_names_the_usual_shift(fields, cli, tmp_path):
    np.savez(tmp_path / "a.npz", **fields | {"rewards": fields["terminals"]})
    flags = "sweep", "iql", "--data", tmp_path / "a.npz", "--out", tmp_path / "runs", "--dry-run"
    assert "--reward-shift -1" in cli(*flags).err and "--reward-shift" not in cli(*flags, "--no-scale-rewards").err


def test_weights_that_vanish_are_flagged(fields, tmp_path):
    """A critic that outruns its actor puts the rewards' offset on the one action that it has seen."""
    fields |= {"rewards": fields["rewards"] - 200, "actions": np.ones((200, 8))}
    config = {"hidden": (16,), "temperature": 0.05, "critic_lr": 0.01, "actor_lr": 1e-6}
    [run] = jo.train("awac", fields, tmp_path, config, steps=300, log_every=100, action_low=(-1,), action_high=(1,))
    vanished = any(row["actor/weight_mean"] < 1e-4 for row in RunFolder(run.path).metrics())
    assert vanished and "cloning weights" in run.warnings[0]


def test_cores_and_memory_are_the_allocations(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    for name, text in {"own": "0::/job/step", "job/memory.max": "5000", "job/step/memory.max": "max"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "job/cpu.max").write_text("250000 100000")
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.cores(), machine.memory()) == (3, 5000)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert machine.cores() == 2


def test_double_precision_needs_no_cpu_backend(monkeypatch):
    def without_cpu(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "devices", without_cpu)
    with float64():
        assert jax.numpy.ones(()).dtype == np.float64


def test_a_folder_that_is_trained_afresh_gets_a_new_wandb_id(tmp_path):
    first = trackers._id_of(tmp_path)
    assert trackers._id_of(tmp_path) == first
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    assert trackers._id_of(tmp_path) != first


def test_reference_scores_stay_with_their_environments_arguments(fields):
    header = {"env": 'Pendulum-v1{"g": 5}', "reference_returns": [0, 1]}
    data = jo.load_dataset(fields | {"metadata/jaxrl_offline": json.dumps(header)})
    assert Problem.create(data, Options(env='Pendulum-v1{"g":5}')).reference_returns == (0, 1)
    assert Problem.create(data, Options(env="Pendulum-v1")).reference_returns is None
