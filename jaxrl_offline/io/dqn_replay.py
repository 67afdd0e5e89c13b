"""DQN Replay (Agarwal, Schuurmans and Norouzi 2020): checkpoints of Dopamine's ring buffer, as gzipped .npy files."""

import dataclasses
import functools
import gzip
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline._util import files, machine, npz
from jaxrl_offline.data import checks
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.shards import Shard, Shards
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import episodes

_FRAMES = "$store$_observation_ckpt.*.gz"


def logs_in(path: Path) -> list[Path]:
    """Finds the folders of checkpoints, given one of them, a run's folder or a game's."""
    found = (file.parent for depth in range(3) for file in path.glob("*/" * depth + _FRAMES))
    return sorted(set(found))


def shards(folder: Path, share: float | None) -> Shards:
    """Makes a shard of each checkpoint."""
    numbers = _numbers(folder, share)
    sizes = [len(_scalars(folder, number, share or 1)["terminal"]) for number in numbers]

    def reader(number: int) -> Dataset:
        return dataclasses.replace(read(folder, share, [number]), source=f"{folder}, checkpoint {number}")

    readers = (files.while_unchanged(functools.partial(reader, x), folder.glob(f"*_ckpt.{x}.gz")) for x in numbers)
    return Shards(
        str(folder),
        tuple(map(Shard.read_whole, sizes, readers)),
        _array(folder, "$store$_observation", numbers[0], 1).size,
    )


def _numbers(folder: Path, share: float | None) -> list[int]:
    if share is not None and not 0 < share <= 1:
        raise InputError(f"--replay-share is above 0 and at most 1, such as 0.01 for 1%, not {share:g}")
    # By any of its files, so that a checkpoint without its frames is named and not skipped.
    found = (re.search(r"_ckpt\.(\d+)\.gz$", file.name) for file in folder.iterdir())
    numbers = sorted({int(match[1]) for match in found if match})
    for file in (folder / _FRAMES.replace("*", str(number)) for number in numbers):
        if not file.exists():
            raise InputError(f"{file} is missing, although other files of its checkpoint are there")
    return numbers


def _notes(folder: Path) -> tuple[str, ...]:
    numbers = _numbers(folder, None)
    absent = sorted(set(range(numbers[-1])) - set(numbers))
    gaps = [f"The folder lacks checkpoint {listed(absent)}."] if absent else []
    return "Its rewards are clipped to [-1, 1].", *gaps


def read(folder: Path, share: float | None, numbers: Sequence[int] = ()) -> Dataset:
    """Reads the first `share` of each checkpoint's rows, so that it still spans the whole of the agent's training."""
    numbers = numbers or _numbers(folder, share)
    buffers = [_scalars(folder, number, share or 1) for number in numbers]
    ends = np.cumsum([len(buffer["terminal"]) for buffer in buffers])
    shape = _array(folder, "$store$_observation", numbers[0], 1).shape[1:]
    advice = f"{folder} (read less of it with --replay-share)"
    check_fits(advice, int(0.65 * ends[-1] * np.prod(shape)))  # the frames are read straight into their place

    frames = machine.aligned_bytes((ends[-1], *shape))
    rows = []
    for number, buffer, own in zip(numbers, buffers, np.split(frames, ends[:-1]), strict=True):
        _array(folder, "$store$_observation", number, len(own), own)
        rows.append(_steps(buffer, own))
    row, action, reward, terminal, last = (np.concatenate(field) for field in zip(*rows, strict=True))
    row += np.repeat(np.append(0, ends[:-1]), [len(own[0]) for own in rows])
    if not len(row):
        raise InputError(f"{folder}: holds no steps")

    observations, layout = checks.observations(frames, "observations", str(folder))
    games = (tasks.find(f"atari:{parent.name}") for parent in list(folder.resolve().parents)[1:2])
    task = next(games, None)
    fields = {"actions": action, "rewards": reward, "terminals": terminal, "timeouts": last}
    following = np.where(last, row, np.roll(row, -1))
    data = episodes.of_rows(observations, layout, row, following, **fields, source=str(folder), resets="flags")
    return dataclasses.replace(data, env=task.name if task else None, notes=_notes(folder))


def _scalars(folder: Path, number: int, share: float) -> dict[str, np.ndarray]:
    buffer = {name: _array(folder, f"$store$_{name}", number) for name in ("action", "reward", "terminal")}
    capacity = len(buffer["terminal"])
    if any(len(values) != capacity for values in buffer.values()):
        raise InputError(f"{folder}: checkpoint {number} has unequal numbers of actions, rewards and terminals")
    added = int(_array(folder, "add_count", number))
    kept = round(share * min(added, capacity))
    return {name: values[:kept] for name, values in buffer.items()} | {"cursor": np.array(added % capacity)}


def _steps(buffer: dict[str, np.ndarray], frames: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the rows that are steps, and their actions, rewards, terminals and episode ends."""
    terminal = buffer["terminal"] != 0
    # Dopamine puts three rows of zeros before each episode, for its frame stack.
    starts = np.flatnonzero(np.append(True, terminal))
    suspects = np.unique(starts[:, None] + np.arange(3))
    padding = [row for row in suspects[suspects < len(frames)] if not frames[row].any() and not terminal[row]]
    row = np.delete(np.arange(len(frames)), padding)
    # At the cursor the newest row meets the oldest.
    last = terminal[row] | (row == buffer["cursor"] - 1) | (np.diff(row, append=-1) != 1)
    return row, buffer["action"][row], buffer["reward"][row], terminal[row], last


def _array(folder: Path, name: str, number: int, rows: int | None = None, out: np.ndarray | None = None) -> np.ndarray:
    path = folder / f"{name}_ckpt.{number}.gz"
    try:
        with gzip.open(path) as stream:
            return npz.read_array(stream, rows, out)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {re.sub(': .*', '', first_line(error))}") from None
