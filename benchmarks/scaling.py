"""How training scales with seeds, critics and rows, and what a run spends outside its steps. Use an idle machine."""

import collections
import tempfile
import time
from unittest import mock

import jax
from measure import synthetic_dataset
from stepping import WIDE, Stepper, median_rates

import jaxrl_offline as jo
from jaxrl_offline.reports import text_table
from jaxrl_offline.training.run import Run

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
        stepper = Stepper("ensemble", WIDE | {"critics": count}, data)
        stepper(1)
        compiling = time.perf_counter() - started
        [rate] = median_rates([stepper], 3)
        rows.append((count, rate, 1000 / rate / count, compiling))
    print(text_table(["critics", "steps/s", "ms for each", "compilation (s)"], rows), end="\n\n")


def rows(data):
    rates = median_rates([Stepper("awac", WIDE, x) for x in (data, synthetic_dataset(10_000_000))], 7)
    print(text_table(["rows", "awac steps/s"], list(zip(("1M", "10M"), rates, strict=True))), end="\n\n")


def overhead(data):
    """A twentieth of a default run, which ends in one evaluation of 10 episodes of 1,000 steps."""
    spent = collections.Counter()

    def timed(name):
        original = getattr(Run, name)

        def method(*arguments):
            started = time.perf_counter()
            result = original(*arguments)
            spent[name] += time.perf_counter() - started
            return result

        return mock.patch.object(Run, name, method)

    table = []
    for agent in "bc", "awac":
        spent.clear()
        with tempfile.TemporaryDirectory() as out, timed("log"), timed("save"):
            started = time.perf_counter()
            jo.train(agent, data, out, WIDE, steps=50_000, eval_every=50_000, env="d4rl:halfcheetah")
            total = time.perf_counter() - started
        table.append((agent, total, 100 * spent["log"] / total, 100 * spent["save"] / total))
    print(text_table(["agent", "seconds", "% evaluating and logging", "% saving"], table))


if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, batch 256, 2 x 256, float32\n")
    dataset = synthetic_dataset(1_000_000)
    for part in seeds, critics, rows, overhead:
        part(dataset)
