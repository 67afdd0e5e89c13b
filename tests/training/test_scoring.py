"""The processes that score a stack, when they or their trainer are interrupted or killed."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest

import jaxrl_offline as jo
from jaxrl_offline.agents import registry
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.training import scoring
from jaxrl_offline.training.problem import Options, Problem

# It has no guard for __main__.
SCRIPT = """
import signal, sys
from jaxrl_offline.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def scorer(fields):
    problem = Problem.create(jo.load_dataset(fields), Options(env="Pendulum-v1", eval_episodes=1))
    with contextlib.closing(scoring.Scorer(registry.find("bc"), problem, 2)) as scorer:
        yield scorer


@pytest.fixture
def entries(fields, tmp_path):
    [run] = jo.train("bc", fields, tmp_path, hidden=(4,), steps=2, seeds=(0,))
    return [scoring.Entry(Path(run.path), jo.load_policy(run.path), 0)]


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_a_changed_simulator_is_the_users(scorer, entries, monkeypatch):
    in_process = []
    scores = scoring.scores
    monkeypatch.setattr(scoring, "scores", lambda *args, **named: in_process.append(1) or scores(*args, **named))
    expected = scorer(entries)
    assert [scorer._pool.submit(os.getenv, x).result() for x in ("JAX_PLATFORMS", "OMP_NUM_THREADS")] == ["cpu", "1"]
    assert scorer._pool.submit(signal.raise_signal, signal.SIGKILL).exception() and not in_process
    assert scorer(entries) == [pytest.approx(expected[0], rel=1e-4)] and len(in_process) == 1
    assert scorer(entries) == expected and len(in_process) == 1

    def broken(**_):
        raise ZeroDivisionError("the user's own")

    monkeypatch.setitem(gymnasium.registry, "Pendulum-v1", gymnasium.envs.registration.EnvSpec("Pendulum-v1", broken))
    with pytest.raises(Exception, match="the user's own"):
        scorer(entries)


def workers_of(trainer):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{trainer.pid}\n" in (process / "status").read_text() and is_worker(process):
                found.append(process)
    return found


def is_worker(process):
    with contextlib.suppress(OSError):
        return b"LokyProcess" in (process / "cmdline").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="It finds the workers in /proc")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.slow_except("SIGKILL")
def test_workers_miss_ctrl_c_and_end_with_their_trainer(data_file, tmp_path, stop):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", "train", "bc", "--data", data_file, "--out", tmp_path / "out"]
    command += ["--hidden", 4, "--seeds", 0, 1, "--stack", 2, "--steps", 10**7, "--env", "Pendulum-v1"]
    command += ["--eval-every", 100, "--log-every", 100, "--eval-episodes", 1]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    run = RunFolder(tmp_path / "out/seed-0")
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **pipes) as trainer:
        try:
            # Ctrl-C comes while the workers are still importing.
            while not (workers := workers_of(trainer)) or (stop == signal.SIGKILL and not run.metrics()):
                assert trainer.poll() is None, trainer.stderr.read()
                time.sleep(0.1)
            time.sleep(0.5)
            os.killpg(trainer.pid, stop) if stop == signal.SIGINT else trainer.kill()
            out, err = trainer.communicate(timeout=120)
        finally:
            trainer.kill()
    assert out.count("started") == 1 and "Traceback" not in err
    assert not any(map(is_worker, workers))
    if stop == signal.SIGINT:
        assert trainer.returncode == 130 and run.metrics("eval/return_mean")
        assert jo.load_policy(run.path)
