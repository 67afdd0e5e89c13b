"""Whole `ope bandit` commands on a large log, and the cost of knowing episodes again. Run it on an idle machine."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from measure import fresh_process, synthetic_dataset
from scipy import special

from jaxrl_offline.data import hashing, operations
from jaxrl_offline.reports.text import text_table
from jaxrl_offline.runs.leakage import overlap
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint


def write_logs(folder, rows):
    """One that brings its models, and one of 20 features in which both models need trees. Nothing is gained."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, rows)).astype(np.float32)
    bend = np.sin(2 * x[0]) + x[1] * (x[2] > 0) - np.abs(x[3]) / 2
    chance = 0.1 + 0.8 * special.expit(bend)
    action = rng.random(rows) < chance
    mean = special.expit(bend - 1)
    log = {"action": 1 * action, "reward": 1 * (rng.random(rows) < mean), "target_action": 1}
    models = {"propensity": np.where(action, chance, 1 - chance), "reward_hat_0": mean, "reward_hat_1": mean}
    pd.DataFrame(log | models).to_parquet(folder / "given.parquet")
    pd.DataFrame(log | {f"x{i}": column for i, column in enumerate(x)}).to_parquet(folder / "fitted.parquet")


def main(rows: int = 1_000_000, steps: int = 10_000_000):
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(Path(scratch), rows)
        for name, flags in {"given": [], "fitted": ["--fit-propensity", "--context", "x*"]}.items():
            command = "-m", "jaxrl_offline", "ope", "bandit", Path(scratch, f"{name}.parquet"), *flags, "--json"
            seconds, memory, [output] = fresh_process(*command)
            results.append((f"ope bandit, models {name}", f"{rows:,}", seconds, memory, json.loads(output)["verdict"]))

    data = synthetic_dataset(steps)
    started = time.perf_counter()
    exposure = TrainingFingerprint.of(data, operations.held_out(data, 0.2))
    recorded = time.perf_counter()
    found = exposure.held_out_among(hashing.episode_hashes(data))
    assert not exposure.is_in(overlap.Identity(operations.select_episodes(data, found)))
    results.append(("recording a run's episodes", f"{steps:,}", recorded - started, None, None))
    results.append(("finding and checking the held-out", f"{steps:,}", time.perf_counter() - recorded, None, None))
    print(text_table(["job", "rows", "seconds", "peak memory (GB)", "verdict"], results))


if __name__ == "__main__":
    tyro.cli(main)
