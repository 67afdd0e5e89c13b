"""Scoring a stack's policies in the simulator, side by side on the host's cores.

A simulator holds Python's lock for most of a step, so the cores need processes. Their policies run on the CPU: on an
accelerator each action would queue behind a chunk of training.
"""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import loky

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
    """Evaluates policies for the stacks of one program. A single run on a CPU is evaluated on its own thread."""

    def __init__(self, agent: registry.Definition, problem: Problem, width: int) -> None:
        self._problem = problem
        on_cpu = jax.default_backend() == "cpu"
        self._uses_workers = (width > 1 or not on_cpu) and _known_to_a_worker(agent, problem.simulator)
        self._count = max(1, min(width, machine.cores(), _MOST_WORKERS, int(machine.memory() / 4 / _WORKER_BYTES)))
        self._pool: loky.ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    def __call__(self, entries: Sequence[Entry]) -> list[dict[str, float]]:
        if self._problem.simulator is None:
            return [{} for _ in entries]
        if self._uses_workers:
            # If it was the simulator that failed, it does so again below for the user to see.
            with contextlib.suppress(Exception):
                return self._by_workers(entries)
        return [scores(_on_host_device(entry.policy), **self._request(entry)) for entry in entries]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()

    def _request(self, entry: Entry) -> dict[str, Any]:
        problem = self._problem
        episodes = int(problem.options.eval_episodes)
        return {
            "env": problem.simulator,
            "episodes": episodes,
            "seed": entry.seed,
            "reference": problem.reference_returns,
        }

    def _by_workers(self, entries: Sequence[Entry]) -> list[dict[str, float]]:
        score = functools.partial(_score_in_worker, repr(_registration(self._problem.simulator)))
        states = [arrays.named(jax.device_get(entry.policy.state)) for entry in entries]
        with self._lock:
            pool = self._pool = self._pool or _new_pool(self._count)
        try:
            with _without_ctrl_c():
                found = pool.map(score, [x.run.absolute() for x in entries], states, map(self._request, entries))
            return list(found)
        except loky.BrokenProcessPool:  # one killed worker ends the whole pool
            with self._lock:
                self._pool = None if self._pool is pool else self._pool
            raise


def _known_to_a_worker(agent: registry.Definition, simulator: Any) -> bool:
    """Tells whether a worker knows the agent and the simulator. A new process lacks those that the user defined."""
    if registry.name_of(agent) not in registry.BUILT_IN or not isinstance(simulator, str):
        return False
    spec = _registration(simulator)
    return tasks.is_benchmark(simulator) or (spec is not None and str(spec.entry_point).startswith("gymnasium."))


def _registration(simulator: Any) -> Any:
    return gymnasium.registry.get(simulator.partition("{")[0])


def _on_host_device(policy: Policy) -> Policy:
    if jax.default_backend() != "cpu":
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            policy.state, policy.scaler = jax.device_put(
                (policy.state, policy.scaler), jax.local_devices(backend="cpu")[0]
            )
    return policy


@contextlib.contextmanager
def _without_ctrl_c() -> Iterator[None]:
    """Blocks Ctrl-C while this thread starts workers. They inherit the block, so it covers their imports too."""
    resource_tracker.ensure_running()  # loky would start it later, which unblocks the signal
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _new_pool(count: int) -> loky.ProcessPoolExecutor:
    variables = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    variables |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    variables["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(machine.memory())  # or compiled policies would count as a leak
    return loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),), env=variables)


def _start_worker(trainer: int) -> None:
    def end_with_trainer() -> None:
        """Ends this worker when the trainer dies. A loky worker would otherwise wait for ever."""
        while os.getppid() == trainer:
            time.sleep(0.2)
        os._exit(1)

    os.setsid()  # a scheduler may signal the trainer's whole group
    for stream in 1, 2:  # simulators may print
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    threading.Thread(target=end_with_trainer, daemon=True).start()


_policy_of = functools.lru_cache(maxsize=64)(load_policy)


def _score_in_worker(registered: str, run: Path, state: dict[str, Any], request: dict[str, Any]) -> dict[str, float]:
    if registered != repr(_registration(request["env"])):
        raise LookupError(f"The trainer has registered {request['env']} differently")
    policy = _policy_of(run)
    return scores(policy.with_state(arrays.filled(policy.state, state, run)), **request)
