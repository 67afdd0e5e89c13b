"""A run whose batches are split over devices or hosts equals the run on one device."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from comparing import assert_close, contents

import jaxrl_offline as jo
from jaxrl_offline.agents import registry
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem

_SMALL = {
    "dt": "--hidden 8 --heads 1 --context 3",
    "bear": "--hidden 8 --vae-hidden 8",
    "qrl": "--hidden 8 --latent-size 8",
    **dict.fromkeys(("mopo", "combo", "mobile"), "--hidden 8 --model-hidden 8 --model-members 3 --rollouts 16"),
}
LOGGING_AGENT = """
from jaxrl_offline.agents import bc

Config = bc.Config


def make(config, spec):
    def best_rewards(key, networks, batch):
        first, second = batch.reward.reshape(2, -1).max(axis=1)
        return 0 * first, {"first": first, "second": second}

    return bc.make(config, spec, losses={"actor": best_rewards})
"""


def started(*words, devices=1, **environment):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), **environment}
    command = [sys.executable, "-m", "jaxrl_offline", "train", *map(str, words)]
    return subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finished(*processes):
    for process in processes:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors


def assert_same_to_rounding(out, other):
    for run in sorted(out.glob("seed-*")):
        assert_close(*(dict(np.load(own / run.name / "state.npz")) for own in (out, other)), atol=2e-5)
        rows = ((own / run.name / "metrics.jsonl").read_text().splitlines() for own in (out, other))
        assert_close(*(list(map(json.loads, own)) for own in rows))


@pytest.mark.slow_except("td3bc")
@pytest.mark.parametrize("agent", [*registry.FOR_EPISODES, *registry.FOR_GOALS, "bcq"])
def test_four_devices_take_the_steps_of_one(agent, fields, tmp_path, cli):
    if agent == "bcq":
        frames = np.random.default_rng(0).integers(256, size=(201, 6, 6, 1), dtype=np.uint8)
        fields |= {"observations": frames[:-1], "next_observations": frames[1:], "actions": np.arange(200) % 3}
    np.savez(tmp_path / "log.npz", **fields)
    sizes = _SMALL.get(agent, "--hidden 8").split()
    flags = agent, "--data", tmp_path / "log.npz", *sizes, "--batch-size", 16, "--steps", 4, "--log-every", 1
    split = started(*flags, "--out", tmp_path / "split", "--data-parallel", devices=4)
    finished(started(*flags, "--out", tmp_path / "whole"), split)
    assert_same_to_rounding(tmp_path / "whole", tmp_path / "split")


def test_a_batch_that_the_devices_do_not_divide_is_refused(data_file, tmp_path):
    process = started("bc", "--data", data_file, "--out", tmp_path / "run", "--data-parallel", devices=3)
    assert "--batch-size that 3 devices divide, not 256" in process.communicate()[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--hosts 2", "need --data-parallel"),
        ("--data-parallel --hosts 2", "go together"),
        ("--data-parallel --hosts 2 --host-index 0 --coordinator 127.0.0.1", "ADDRESS:PORT"),
        ("--data-parallel --hosts 2 --host-index 2 --coordinator 127.0.0.1:1", "cannot be 2"),
        ("--data-parallel --stack 2", "takes no --stack"),
    ],
)
def test_flags_that_do_not_go_together(cli, data_file, tmp_path, flags, cause):
    assert cause in cli.error("train", "bc", "--data", data_file, "--out", tmp_path / "run", *flags.split())


class Hosts:
    """Two processes on this machine. The second is given a folder of its own, which it must not write."""

    def __init__(self, data, folder):
        self.flags = "td3bc", "--data", data, "--hidden", 8, "--batch-size", 16, "--data-parallel"
        self.folder = folder
        self.all = []

    def __call__(self, out, *flags, second=(), by_slurm=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        for index, own in enumerate([("--out", self.folder / out), ("--out", self.folder / "unused", *second)]):
            place = "--coordinator", f"127.0.0.1:{port}", "--hosts", 2, "--host-index", index
            slurm = {"SLURM_JOB_ID": 1, "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_PROCID": index, "SLURM_LOCALID": 0}
            slurm |= {"SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2, "JAX_COORDINATOR_PORT": port}
            slurm["JAX_COORDINATOR_BIND_ADDRESS"] = place[1]
            environment = {name: str(x) for name, x in slurm.items()} if by_slurm else {}
            self.all.append(started(*self.flags, *flags, *own, *(() if by_slurm else place), **environment))
        return self.all[-2:]

    def wait_for_steps(self, out):
        status = self.folder / out / "seed-0/status.json"
        while not (status.exists() and json.loads(status.read_text())["step"]):
            assert self.all[-1].poll() is None, self.all[-1].communicate()[1]
            time.sleep(0.05)


@pytest.fixture
def hosts(data_file, tmp_path):
    yield (pair := Hosts(data_file, tmp_path))
    for process in pair.all:
        process.kill()
        process.wait()
    assert not (tmp_path / "unused").exists()


@pytest.mark.slow_except("flags")
@pytest.mark.parametrize("launch", ["flags", "slurm"])
def test_two_hosts_take_the_steps_of_one(hosts, launch, tmp_path, cli):
    flags = "--steps", 6, "--log-every", 2, "--seeds", 0, 5
    pair = hosts("split", *flags, by_slurm=launch == "slurm")
    cli("train", *hosts.flags, *flags, "--out", tmp_path / "whole")
    finished(*pair)
    assert_same_to_rounding(tmp_path / "whole", tmp_path / "split")


@pytest.mark.slow
def test_hosts_with_different_settings_are_refused(hosts):
    for process in hosts("run", "--steps", 2, second=("--discount", 0.5)):
        assert "Host 1 has other data or settings" in process.communicate()[1]


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "how"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)])
def test_when_one_host_ends_so_does_the_other_and_the_run_resumes(hosts, victim, how, tmp_path):
    flags = "--checkpoint-every", 100, "--log-every", 100
    pair = hosts("cut", *flags, "--steps", 1_000_000)
    hosts.wait_for_steps("cut")
    pair[victim].send_signal(how)
    errors = pair[1 - victim].communicate()[1]
    assert ("lost contact with another host" if how == signal.SIGKILL else "Interrupted") in errors
    assert pair[1 - victim].returncode == (4 if how == signal.SIGKILL else 130)

    steps = int(np.load(tmp_path / "cut/seed-0/state.npz")["step"]) // 100 * 100 + 200
    for out in "cut", "whole", "cut":  # the last finds nothing left to do
        finished(*hosts(out, *flags, "--steps", steps))
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


@pytest.mark.slow
def test_each_host_draws_its_share_of_a_batch_from_a_window_of_its_own(hosts, data_file, tmp_path):
    (tmp_path / "logging_agent.py").write_text(LOGGING_AGENT)
    hosts.flags = tmp_path / "logging_agent.py", "--data", data_file, "--data-parallel", "--rows-in-memory", 130
    finished(*hosts("run", "--batch-size", 4096, "--hidden", 2, "--steps", 2, "--log-every", 1))
    windows = Problem.create(jo.load_dataset(data_file), Options(rows_in_memory=130)).windows
    for step, row in enumerate(RunFolder(tmp_path / "run/seed-0").metrics()):
        expected = [windows.read(0, 2 * step + host).steps.reward.max() for host in (0, 1)]
        assert [row["actor/extra/first"], row["actor/extra/second"]] == expected
