"""Scoring a stack's policies in the simulator, side by side on the host's cores.

A simulator holds Python's lock for most of a step, so the cores need processes. Their policies run on the CPU: on an
accelerator each action would queue behind a chunk of training. Run as a module, this file is such a process.
"""

import concurrent.futures
import contextlib
import functools
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax

from jaxrl_offline import envs, tasks
from jaxrl_offline._util import arrays, machine
from jaxrl_offline.agents import registry
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.training.problem import Problem

_MOST_WORKERS = 16
_WORKER_BYTES = 2**30


class Entry(NamedTuple):
    run: Path
    policy: Policy
    seed: int


def scores(policy: Policy, env: Any, episodes: int, seed: int, reference: Any) -> dict[str, float]:
    result = envs.evaluate(policy, env, episodes, seed)
    found = {"eval/return_mean": result.return_mean, "eval/return_std": result.return_std}
    others = {"eval/normalized_score": result.score(reference), "eval/success_rate": result.success_rate}
    return found | {name: value for name, value in others.items() if value is not None}


class Scorer:
    """Shared by the stacks of one program. A single run on a CPU is scored in place, as it has a thread already."""

    def __init__(self, agent: registry.Definition, problem: Problem, width: int) -> None:
        self._problem = problem
        on_cpu = jax.default_backend() == "cpu"
        self._uses_workers = (width > 1 or not on_cpu) and _known_to_a_worker(agent, problem.simulator)
        count = max(1, min(width, machine.cores(), _MOST_WORKERS, int(machine.memory() / 4 / _WORKER_BYTES)))
        self._threads = concurrent.futures.ThreadPoolExecutor(count)
        self._idle: queue.SimpleQueue[subprocess.Popen] = queue.SimpleQueue()
        self._workers = contextlib.ExitStack()

    def __call__(self, entries: Sequence[Entry]) -> list[dict[str, float]]:
        if self._problem.simulator is None:
            return [{} for _ in entries]
        if self._uses_workers:
            return list(self._threads.map(self._by_worker, entries))
        return [scores(_on_host_device(entry.policy), **self._request(entry)) for entry in entries]

    def close(self) -> None:
        self._threads.shutdown()
        self._workers.close()

    def _request(self, entry: Entry) -> dict[str, Any]:
        problem = self._problem
        episodes = int(problem.options.eval_episodes)
        return {
            "env": problem.simulator,
            "episodes": episodes,
            "seed": entry.seed,
            "reference": problem.reference_returns,
        }

    def _by_worker(self, entry: Entry) -> dict[str, float]:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._workers.enter_context(_new_worker())
        assert worker.stdin and worker.stdout
        with tempfile.TemporaryDirectory() as folder:
            state = Path(folder, "state.npz")
            arrays.save(state, entry.policy.state)
            request = self._request(entry) | {"run": str(entry.run.absolute()), "state": str(state)}
            request["registered"] = repr(_registration(request["env"]))
            with contextlib.suppress(BrokenPipeError):
                worker.stdin.write(json.dumps(request).encode() + b"\n")
            answer = worker.stdout.readline()
        if not answer:  # it was killed, or the simulator failed, which then happens again here for the user to see
            return scores(_on_host_device(entry.policy), **self._request(entry))
        self._idle.put(worker)
        return json.loads(answer)


def _known_to_a_worker(agent: registry.Definition, simulator: Any) -> bool:
    """A new process has neither the user's own agent nor the environments that the user has made or registered."""
    if registry.name_of(agent) not in registry.BUILT_IN or not isinstance(simulator, str):
        return False
    spec = _registration(simulator)
    return tasks.is_benchmark(simulator) or (spec is not None and str(spec.entry_point).startswith("gymnasium."))


def _registration(simulator: str) -> Any:
    return gymnasium.registry.get(simulator.partition("{")[0])


def _on_host_device(policy: Policy) -> Policy:
    if jax.default_backend() != "cpu":
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            policy.state, policy.scaler = jax.device_put(
                (policy.state, policy.scaler), jax.local_devices(backend="cpu")[0]
            )
    return policy


def _new_worker() -> subprocess.Popen:
    """In a session of its own, so that Ctrl-C reaches only the trainer. It ends when its input does."""
    variables = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | variables,
        start_new_session=True,
    )


def _serve() -> None:
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # simulators may print
        policy_of = functools.lru_cache(maxsize=64)(load_policy)
        for line in sys.stdin:
            request = json.loads(line)
            if request.pop("registered") != repr(_registration(request["env"])):
                return  # the user has given this id another meaning
            policy = policy_of(request.pop("run"))
            policy = policy.with_state(arrays.load(Path(request.pop("state")), policy.state))
            print(json.dumps(scores(policy, **request)), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
