"""RLlib's offline files, in which each JSON line holds a batch of steps."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import d4rl
from jaxrl_offline.io.reading import Reading

_SUFFIXES = ".json", ".jsonl", ".ndjson"


def holds_batches(path: Path) -> bool:
    """Tells RLlib's batches from a step table: a batch has a list of rewards in each line, and a table has one."""
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return False
    try:
        return isinstance(next(_lines(path))[1].get("rewards"), list)
    except (InputError, StopIteration):
        return False


def read(path: Path, reading: Reading) -> Dataset:
    check_fits(path, path.stat().st_size)
    parts: dict[str, list] = {}
    for number, batch in _lines(path):
        if isinstance(batch.get("obs"), str):
            raise InputError(
                f"{path}, line {number}: obs is a compressed pickle, and pickles are never loaded. "
                "Have RLlib write it with output_compress_columns=[]"
            )
        fields = {name: values for name, values in batch.items() if isinstance(values, list) and name != "infos"}
        if parts and (odd := parts.keys() ^ fields.keys()):
            raise InputError(f"{path}, line {number}: only one of this line and the first has {min(odd)}")
        for name, values in fields.items():
            if len(values) != len(fields["rewards"]):
                raise InputError(f"{path}, line {number}: {name} has {len(values)} rows, unlike rewards")
            parts.setdefault(name, []).extend(values)
    if "eps_id" in parts:
        # An episode that a batch cuts goes on in a later one, after those of other workers.
        _, first, place = np.unique(np.array(parts["eps_id"], str), return_index=True, return_inverse=True)
        order = np.argsort(first[place], kind="stable")
        parts = {name: [values[row] for row in order] for name, values in parts.items()}
    return d4rl.from_mapping(parts, str(path), reading)


def _lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                yield number, dict(json.loads(line))
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}, line {number}: not a JSON object: {first_line(error)}") from None
