"""Seconds and memory to load D4RL's layout and a step table, each in a fresh process. Run it on an idle machine."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tyro
from measure import fresh_process, synthetic_dataset

import jaxrl_offline as jo
from jaxrl_offline.reports.text import text_table

LOAD = """
import sys, time
from jaxrl_offline.io.sources import load_dataset
started = time.perf_counter()
for path in sys.argv[1:]:
    load_dataset(path)
print(time.perf_counter() - started)
"""


def save(data, path):
    if path.suffix == ".hdf5":
        return jo.save_dataset(data, path, overwrite=True)
    steps = data.steps
    columns = {"episode": data.episode_of_step, "reward": steps.reward, "terminal": steps.terminal}
    for name, values in ("obs", steps.observation), ("action", steps.action):
        columns |= {f"{name}_{i}": column for i, column in enumerate(values.T)}
    return (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(pa.table(columns), path)


def main(rows: tuple[int, ...] = (1_000_000, 10_000_000), table_rows: int = 1_000_000):
    """Args:
    rows: Sizes of the HDF5 files.
    table_rows: Size of the Parquet and CSV files.
    """
    _, idle, _ = fresh_process("-c", LOAD)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for suffix, size in [*((".hdf5", size) for size in rows), (".parquet", table_rows), (".csv", table_rows)]:
            data = synthetic_dataset(size)
            path = Path(scratch, f"data{suffix}")
            save(data, path)
            arrays = sum(field.nbytes for field in vars(data.steps).values()) / 1e9
            _, peak, [seconds] = fresh_process("-c", LOAD, path)
            results.append((suffix, f"{size:,}", float(seconds), arrays, peak - idle, (peak - idle) / arrays))
    print(f"17 observations and 6 actions in each row. Memory is the peak above the {idle:.2f} GB of the imports.\n")
    print(text_table(["format", "rows", "seconds", "arrays (GB)", "memory (GB)", "memory / arrays"], results))


if __name__ == "__main__":
    tyro.cli(main)
