"""How training scales with seeds, critics and rows, and how long it waits for the host. Use an idle machine."""

import importlib.util
import tempfile
import time
from unittest import mock

import jax
from measure import synthetic_dataset
from stepping import WIDE, Stepper, median_rates

import jaxrl_offline as jo
from jaxrl_offline.reports.text import text_table
from jaxrl_offline.training.loop import Loop

ON_CPU = jax.default_backend() == "cpu"


def seeds(data):
    """Through `train`, which chooses between threads and stacks. Compilation is taken out by a run of 100 steps."""

    def seconds(count, steps):
        with tempfile.TemporaryDirectory() as out:
            started = time.perf_counter()
            jo.train("awac", data, out, WIDE, steps=steps, seeds=tuple(range(count)))
            return time.perf_counter() - started

    seconds(1, 100)
    rows = []
    for count in (1, 2, 4, 8, 16, 32) if ON_CPU else (1, 16, 32, 64):
        steps = 9600 // count if ON_CPU else 50_000
        rows.append((count, count * steps / (seconds(count, 100 + steps) - seconds(count, 100))))
    print(text_table(["awac seeds", "steps/s in all"], rows), end="\n\n")


def critics(data):
    rows = []
    for count in 2, 10, 30, 100:
        started = time.perf_counter()
        stepper = Stepper("ensemble", {"critics": count}, data)
        stepper(1)
        compiling = time.perf_counter() - started
        [rate] = median_rates([stepper], 3)
        rows.append((count, rate, 1000 / rate / count, compiling))
    print(text_table(["critics", "steps/s", "ms for each", "compilation (s)"], rows), end="\n\n")


def rows(data):
    rates = median_rates([Stepper("awac", {}, x) for x in (data, synthetic_dataset(10_000_000))], 7)
    print(text_table(["rows", "awac steps/s"], list(zip(("1M", "10M"), rates, strict=True))), end="\n\n")


def waiting(data):
    """The share of its time for which a stack of 16 stands still, with evaluations of 10 HalfCheetah episodes."""
    if not importlib.util.find_spec("mujoco"):
        return
    chunks = []
    advance = Loop.advance

    def timed(*arguments):
        started = time.perf_counter()
        result = jax.block_until_ready(advance(*arguments))
        chunks.append((started, time.perf_counter()))
        return result

    every = 1500 if ON_CPU else 50_000
    options = {"steps": 3 * every, "eval_every": every, "seeds": tuple(range(16)), "stack": 16}
    with tempfile.TemporaryDirectory() as out, mock.patch.object(Loop, "advance", timed):
        jo.train("bc" if ON_CPU else "awac", data, out, WIDE, env="d4rl:halfcheetah", **options)
        final = time.perf_counter() - chunks[-1][1]
    total = chunks[-1][1] - chunks[0][1]  # the first chunk compiles
    idle = total - sum(end - start for start, end in chunks[1:])
    header = ["steps between evaluations", "training (s)", "% waiting", "the last evaluation (s)"]
    print(text_table(header, [(every, total, 100 * idle / total, final)]))


if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, batch 256, 2 x 256, float32\n")
    dataset = synthetic_dataset(1_000_000)
    for part in seeds, critics, rows, waiting:
        part(dataset)
