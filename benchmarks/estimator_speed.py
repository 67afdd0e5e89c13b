"""DR beside obp and scope-rl, and the cost of intervals as a log grows. Run it on an idle machine."""

import functools
import statistics
import tempfile
import timeit
from pathlib import Path

import jax
import numpy as np
import tyro
from measure import fresh_process, peer

from jaxrl_offline.estimators import bandit, intervals, sequential
from jaxrl_offline.reports.text import text_table


def choices(shape, actions, dtype):
    """Uniform logged actions, rewards, propensities, a target near uniform and a model's values."""
    rng = np.random.default_rng(0)
    target = 4 + rng.random((*shape, actions), dtype)
    target /= target.sum(axis=-1, keepdims=True)
    logged = rng.integers(actions, size=shape), rng.random(shape, dtype), np.full(shape, 1 / actions, dtype)
    return *logged, target, rng.random(target.shape, dtype)


def bandit_log(rows, dtype):
    return bandit.Log(*choices((rows,), 10, dtype))


def episode_log(rows, dtype):
    return sequential.Log(*choices((rows // 100, 100), 4, dtype), np.full(rows // 100, 100))


def eight_intervals(log):
    plain = [x.statistic(log) for x in (bandit.dm, bandit.ips, bandit.snips, bandit.dr, bandit.sndr)]
    tuned = [x.statistic(log, 1.1) for x in (bandit.clipped_ips, bandit.switch_dr, bandit.dr_shrinkage)]
    return intervals.bootstrap_many(plain + tuned, resamples=1000)


def median_seconds(function, *arguments, repeat=9):
    return statistics.median(
        timeit.repeat(lambda: jax.block_until_ready(function(*arguments)), number=1, repeat=repeat)
    )


def other_estimates(library, python, log, estimator, interval):
    """Rows for the point estimate and the interval. The peer gets the same log in float64, which it computes in."""
    on_device = jax.device_put(log)
    compiled = jax.jit(estimator)
    value = float(compiled(on_device))
    ours = [median_seconds(compiled, on_device), median_seconds(interval, on_device, repeat=3)]
    theirs = [None, None]
    if python:
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(Path(scratch, "log.npz"), **log._asdict())
            worker = Path(__file__).with_name("estimator_worker.py")
            with peer(python, worker, library, Path(scratch, "log.npz")) as ask:
                np.testing.assert_allclose(value, ask("value"), rtol=1e-3)
                theirs = [statistics.median(ask("point") for _ in range(9)), ask("interval")]
    jobs = "DR", "eight intervals, against one" if library == "obp" else "DR's interval"
    return [(library, job, x, y, y and y / x) for job, x, y in zip(jobs, ours, theirs, strict=True)]


def main(peer_python: Path | None = None, only_rows: int | None = None):
    """Args:
    peer_python: The Python of an environment that has obp and scope-rl.
    only_rows: Print only the seconds of DR, once compiled, and of eight intervals, compilation included.
    """
    if only_rows:
        log = jax.device_put(bandit_log(only_rows, np.float32))
        print(median_seconds(eight_intervals, log, repeat=1), median_seconds(jax.jit(bandit.dr), log))
        return

    def episode_interval(log):
        return intervals.bootstrap(sequential.dr.statistic(log, 0.99))

    episode_dr = functools.partial(sequential.dr, gamma=0.99)
    rows = other_estimates("obp", peer_python, bandit_log(1_000_000, np.float64), bandit.dr, eight_intervals)
    rows += other_estimates("scope-rl", peer_python, episode_log(1_000_000, np.float64), episode_dr, episode_interval)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, 1M rows, 1,000 resamples\n")
    print(text_table(["peer", "job", "ours (s)", "peer (s)", "ratio"], rows), end="\n\n")

    rows = []
    for size in 100_000, 1_000_000, 10_000_000:
        _, memory, [output] = fresh_process(__file__, "--only-rows", size)
        rows.append((f"{size:,}", *map(float, output.split()), memory))
    print(text_table(["bandit rows", "eight intervals, cold (s)", "DR (s)", "peak memory (GB)"], rows))


if __name__ == "__main__":
    tyro.cli(main)
