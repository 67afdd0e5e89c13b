"""Memory and speed of whole commands on a log far larger than the memory they take. Run it on an idle machine."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import tyro
from measure import fresh_process

from jaxrl_offline.reports.text import text_table

OBSERVATION, ACTION, EPISODE = 111, 8, 1000  # Ant's
ROW_BYTES = 4 * (OBSERVATION + ACTION + 1) + 2
BLOCK = 100_000


def write_log(path, rows):
    """Random rows in D4RL's layout, written a block at a time."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for first in range(0, rows, BLOCK):
            block = {
                "observations": rng.random((BLOCK, OBSERVATION), np.float32),
                "actions": 2 * rng.random((BLOCK, ACTION), np.float32) - 1,
                "rewards": rng.random(BLOCK, np.float32),
                "terminals": np.zeros(BLOCK, bool),
                "timeouts": np.arange(BLOCK) % EPISODE == EPISODE - 1,
            }
            for name, values in block.items():
                file.require_dataset(name, (rows, *values.shape[1:]), values.dtype)[first : first + BLOCK] = values


def main(gigabytes: float = 30, agent: str = "iql", steps: int = 12_000, scratch: Path | None = None):
    """It needs twice the log's size on disk.

    Args:
        gigabytes: The size of the log.
        agent: It trains at its defaults.
        steps: A window lasts about 1,100 steps.
        scratch: A folder for the files, in place of the system's temporary one.
    """
    rows = BLOCK * round(gigabytes * 1e9 / ROW_BYTES / BLOCK)
    results = []

    def measure(name, *command):
        seconds, peak, output = fresh_process("-m", "jaxrl_offline", *command, "--json")
        runs = json.loads("".join(output)).get("runs", [{}])
        results.append((name, seconds, peak, runs[0].get("steps_per_second")))

    with tempfile.TemporaryDirectory(dir=scratch) as name:
        large, small, shards = (Path(name, file) for file in ("large.hdf5", "small.hdf5", "shards"))
        write_log(large, rows)
        write_log(small, 1_000_000)
        measure("data convert", "data", "convert", large, shards, "--shard-rows", 250_000)
        large.unlink()
        measure("data inspect", "data", "inspect", shards)
        in_memory = "train, 1M rows in memory", small
        for number, (title, data) in enumerate([in_memory, ("train on shards", shards), in_memory]):
            measure(title, "train", agent, "--data", data, "--steps", steps, "--out", Path(name, f"run-{number}"))
    print(f"{rows:,} rows, {rows * ROW_BYTES / 1e9:.1f} GB\n")
    print(text_table(["command", "seconds", "peak memory (GB)", "steps/s"], results))


if __name__ == "__main__":
    tyro.cli(main)
