"""Seconds and peak memory of the command predict, each in a fresh process. Run it on an idle machine."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tyro
from measure import fresh_process

import jaxrl_offline as jo
from jaxrl_offline.reports.text import text_table

PART = 100_000


def customers():
    """Eight numbers, one of them with gaps, and two categories."""
    rng = np.random.default_rng(0)
    columns = {f"obs_{i}": rng.normal(size=PART).round(4) for i in range(8)}
    columns["obs_0"] = pa.array(columns["obs_0"], mask=rng.random(PART) < 0.1)
    columns |= {"obs_region": rng.choice(list("ABCDEFGH"), PART), "obs_plan": rng.choice(["basic", "plus"], PART)}
    return pa.table(columns | {"action": rng.choice(["call", "mail", "wait"], PART), "reward": rng.normal(size=PART)})


def main(rows: tuple[int, ...] = (1_000_000, 10_000_000)):
    part = customers()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        [run] = jo.train("cql", part.to_pandas(), Path(scratch, "run"), {"hidden": (64, 64)}, steps=10)
        for suffix, writer in (".csv", pyarrow.csv.CSVWriter), (".parquet", pyarrow.parquet.ParquetWriter):
            for size in rows:
                table = Path(scratch, f"table{suffix}")
                with writer(table, part.schema) as file:
                    for _ in range(size // PART):
                        file.write_table(part)
                flags = "--out", table.with_stem("out"), "--overwrite"
                seconds, peak, _ = fresh_process("-m", "jaxrl_offline", "predict", run.path, table, *flags)
                results.append((suffix, f"{size:,}", seconds, peak))
    print(text_table(["format", "rows", "seconds", "peak memory (GB)"], results))


if __name__ == "__main__":
    tyro.cli(main)
