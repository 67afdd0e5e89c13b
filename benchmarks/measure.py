"""What the benchmarks share: synthetic data, fresh processes and peers in their own environments."""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np

import jaxrl_offline as jo


def synthetic_dataset(rows):
    """Random transitions with HalfCheetah's sizes, in episodes of 1,000 steps."""
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((rows + 1, 17), np.float32)
    actions = rng.uniform(-1, 1, (rows, 6))
    rewards = rng.normal(size=rows)
    timeouts = np.arange(rows) % 1000 == 999
    return jo.Dataset.from_arrays(observations[:-1], actions, rewards, np.zeros(rows), timeouts, observations[1:])


def atari_like(rows):
    """Random grey frames of 84 x 84 with four actions, in episodes of 1,000 steps."""
    frames = np.random.default_rng(0).integers(256, size=(rows, 84, 84, 1), dtype=np.uint8)
    row = np.arange(rows)
    return jo.Dataset.from_arrays(frames, row % 4, row % 50 == 0, row % 1000 == 999)


def fresh_process(*arguments, cache=None):
    """Wall seconds, peak memory in GB and standard output of a new Python process. `cache` keeps what it compiles."""
    # Through a small launcher, because a child's peak memory starts from that of the process that forked it.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)]
    caching = {"JAX_COMPILATION_CACHE_DIR": str(cache)} if cache else {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | caching, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    *output, peak = done.stdout.splitlines()
    return (time.perf_counter() - started, int(peak) / (1e9 if sys.platform == "darwin" else 1e9 / 1024), output)


@contextlib.contextmanager
def peer(*command):
    """Yields a function that sends a worker one request and returns the seconds it answers, or None if it declines."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def ask(request):
            print(request, file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        ready = worker.stdout.readline()
        if not ready and worker.wait():
            sys.exit(f"{command[1]} failed")
        yield ask if ready else None
