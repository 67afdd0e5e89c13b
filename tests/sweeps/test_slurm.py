"""Sweeps on a real one-node Slurm, which this starts and stops on the loopback interface.

Opt in, as root, with JAXRL_OFFLINE_TEST_SLURM=1. It needs Debian's slurmctld, slurmd, slurm-client and munge.
"""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from comparing import contents
from processes import in_new_process, output_of

from jaxrl_offline.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(not os.environ.get("JAXRL_OFFLINE_TEST_SLURM"), reason="Slurm is opt-in")


def shell(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def daemon(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture
def cluster(shared, monkeypatch):
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as running:
        for name in "state", "spool":
            Path(home, name).mkdir()
        text = (shared / "reference/slurm.conf").read_text()
        text = text.replace("@HOST@", shell("hostname", "-s")).replace("@DIR@", home)
        text += f"\nSlurmctldPort={free_port()}\nSlurmdPort={free_port()}\nKillWait=2\n"
        text += f"AuthInfo=socket={home}/munge,cred_expire=15\n"  # a requeued job waits for its credential to expire
        Path(home, "slurm.conf").write_text(text)
        Path(home, "key").write_bytes(os.urandom(64))
        Path(home, "key").chmod(0o600)
        monkeypatch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        places = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed")]
        running.enter_context(daemon("munged", "--foreground", "--force", f"--socket={home}/munge", *places))
        wait_until(Path(home, "munge").exists, 20)
        running.enter_context(daemon("slurmctld", "-D"))
        running.enter_context(daemon("slurmd", "-D"))
        wait_until(lambda: subprocess.getoutput("sinfo --noheader --format=%T") == "idle", 60)
        yield
        shell("scancel", "--name=jaxrl-offline")
        wait_until(lambda: not shell("squeue", "--noheader"), 60)


def test_an_array_finishes_though_its_tasks_are_preempted(cluster, cli, data_file, tmp_path):
    command = "sweep", "bc", "--data", data_file, "--grid", "hidden=8,16", "--batch-size", 8, "--steps", 1_500_000
    command += "--log-every", 20_000, "--checkpoint-every", 100_000, "--out"
    # With a platform that does not exist, claiming any device would fail. The tasks get the real one back.
    platform = f"export=ALL,JAX_PLATFORMS={os.environ.get('JAX_PLATFORMS', 'cpu')}"
    submit = *command, tmp_path / "cluster", "--slurm", "--slurm-options", platform
    submitted = output_of(in_new_process(*submit, JAX_PLATFORMS="absent"))
    # One gets the warning that precedes a time limit, and the other is requeued without any.
    stops = ("scancel", "--signal=USR2"), ("scontrol", "requeue")
    for task, run, stop in zip(submitted["slurm_tasks"], submitted["runs"], stops, strict=True):
        wait_until(lambda run=run: len(RunFolder(run["path"]).metrics()) > 5)
        shell(*stop, task)
    wait_until(lambda: not shell("squeue", "--noheader"))

    for task in submitted["slurm_tasks"]:
        assert "resuming at step" in (tmp_path / f"cluster/slurm/{task}_0_log.err").read_text()
    assert cli.json(*submit)["slurm_tasks"] == []
    for ours, here in zip(submitted["runs"], cli.json(*command, tmp_path / "here")["runs"], strict=True):
        assert contents(Path(ours["path"]).parent) == contents(Path(here["path"]).parent)


def test_a_refusal_by_slurm_is_one_line(cluster, cli, data_file, tmp_path):
    error = cli.error("sweep", "bc", "--data", data_file, "--out", tmp_path, "--slurm", "--slurm-partition", "absent")
    assert "Slurm refused" in error and "invalid partition" in error
