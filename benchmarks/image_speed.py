"""Discrete CQL on the Nature CNN at batch 32: the training loop against unrolled steps and d3rlpy, and peak memory."""

import contextlib
import functools
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import tyro
from measure import atari_like, fresh_process, peer
from stepping import Stepper, config_of, median_rates

import jaxrl_offline as jo
from jaxrl_offline.nn import convolution, encoders
from jaxrl_offline.reports.text import text_table
from jaxrl_offline.training.loop import take_steps
from jaxrl_offline.training.problem import Options, Problem

SETTINGS = {"hidden": (512,), "batch_size": 32, "target_every": 8000}
CASES = {"cql": SETTINGS, "cql --quantiles 200": SETTINGS | {"quantiles": 200}}
UNROLLED = 4


def unrolled(changes, data):
    """A timer of a few steps in one program with no loop, on XLA's own convolution."""
    problem = Problem.create(data, Options(frame_stack=4), announce=False)
    config = config_of("cql", **changes)
    agent = jo.agents.cql.make(config, problem.spec)
    state = agent.init(jax.random.key(0))
    steps = functools.partial(take_steps, [agent.update] * UNROLLED, agent, config, jax.random.key(0))
    with mock.patch.object(encoders, "convolve", convolution.as_convolution):
        program = jax.jit(steps).lower(problem.replay, state, 0).compile()

    def seconds(count):
        started = time.perf_counter()
        for _ in range(count // UNROLLED):
            jax.block_until_ready(program(problem.replay, state, 0))
        return time.perf_counter() - started

    return seconds


def peak_gb(rows, folder):
    jo.save_dataset(atari_like(rows), file := folder / f"{rows}.hdf5")
    flags = "--frame-stack", 4, "--hidden", 512, "--batch-size", 32, "--holdout", 0.2, "--steps", 10
    return fresh_process("-m", "jaxrl_offline", "train", "cql", "--data", file, *flags, "--out", folder / str(rows))[1]


def main(d3rlpy_python: Path | None = None, blocks: int = 7, rows: int = 200_000):
    """Run it on an idle machine.

    Args:
        d3rlpy_python: The Python of an environment that has d3rlpy.
        blocks: Timed blocks for each library.
        rows: Frames in the log whose memory is measured, or 0 for none.
    """
    data = atari_like(5000)
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        jo.save_dataset(data, path := Path(scratch, "data.hdf5"))
        for case, changes in CASES.items():
            command = d3rlpy_python, Path(__file__).with_name("d3rlpy_worker.py"), case, path
            with peer(*command) if d3rlpy_python else contextlib.nullcontext() as theirs:
                ours = Stepper("cql", changes, data, options=Options(frame_stack=4))
                found.append((case, *median_rates([ours, unrolled(changes, data), theirs], blocks)))
        print(text_table(["steps/s", "loop", "unrolled", "d3rlpy"], found))
        if rows:
            small, large = (peak_gb(count, Path(scratch)) for count in (5000, 5000 + rows))
            size = rows * 84 * 84 / 1e9
            print(f"{size:.2f} GB more of frames raise the peak from {small:.2f} to {large:.2f} GB")


if __name__ == "__main__":
    tyro.cli(main)
