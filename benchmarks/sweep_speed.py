"""A sweep against the same runs as separate commands, and a table of 1,000 runs."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxrl_offline as jo
from jaxrl_offline.runs.folder import find_runs

TEMPERATURES = ("0.5", "1", "2", "4")
RATES = ("1e-4", "3e-4")
SEEDS = ("0", "1")


def command(*args: object) -> tuple[float, str]:
    """Seconds and standard error of a fresh process with no compilation cache."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAX_LOG_COMPILES": "true"}
    started = time.perf_counter()
    line = [sys.executable, "-m", "jaxrl_offline", *map(str, args)]
    done = subprocess.run(line, env=environment, check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stderr


def time_sweep(folder: Path) -> None:
    jo.save_dataset(jo.collect("Pendulum-v1", episodes=200), data := folder / "pendulum.hdf5")
    shared = "awac", "--data", data, "--env", "Pendulum-v1", "--hidden", 64, 64, "--steps", 5000
    grid = "--grid", f"temperature={','.join(TEMPERATURES)}", f"critic-lr={','.join(RATES)}", "--seeds", *SEEDS
    together, log = command("sweep", *shared, *grid, "--out", folder / "sweep")
    apart = sum(
        command(
            "train", *shared, "--temperature", t, "--critic-lr", lr, "--seeds", seed, "--out", folder / f"{t}-{lr}"
        )[0]
        for t, lr, seed in itertools.product(TEMPERATURES, RATES, SEEDS)
    )
    print(f"16 runs: sweep {together:.1f} s, separate commands {apart:.1f} s, ratio {apart / together:.1f}")
    programs = {name: log.count(f"Compiling jit({name})") for name in ("stacked", "_compute")}
    print(f"Compiled in the sweep: {programs['stacked']} for the start and the step, {programs['_compute']} for acting")


def time_table(folder: Path) -> None:
    """Copies of one run, as 10 datasets x 20 settings x 5 seeds, each with the 1,000 rows of 1M steps."""
    run = find_runs(folder / "sweep")[0]
    description = run.record.to_json()
    rows = run.metrics()
    metrics = "".join(json.dumps(rows[-(i % 50 == 0)] | {"step": 1000 * i}) + "\n" for i in range(1, 1001))
    for i, (dataset, setting, seed) in enumerate(itertools.product(range(10), range(20), range(5))):
        (copy := folder / f"many/{dataset}/{setting}/seed-{seed}").mkdir(parents=True)
        own = {"seed": seed, "data": {"source": f"{dataset}.hdf5", "fingerprint": str(dataset)}, "env": "d4rl:hopper"}
        own["config"] = description["config"] | {"temperature": 1.0 + setting}
        (copy / "config.json").write_text(json.dumps(description | own))
        (copy / "status.json").write_text(json.dumps({"status": "finished", "normalized_score": i % 97}))
        (copy / "metrics.jsonl").write_text(metrics.replace("eval/return_mean", "eval/normalized_score"))
    for label, flags in ("table", ()), ("table and HTML report", ("--html", folder / "report.html")):
        print(f"1,000 runs, {label}: {command('table', folder / 'many', *flags)[0]:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_sweep(Path(scratch))
        time_table(Path(scratch))
