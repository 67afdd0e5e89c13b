"""Reading some episodes of D4RL's layout, from arrays on disk that can be sliced."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl_offline._util import machine
from jaxrl_offline.data.dataset import OF_EPISODES
from jaxrl_offline.data.steps import rows_outside

HEADER = "metadata/jaxrl_offline"
NEXT_ROW = "infos/next_row"
IMAGES = "infos/images_"
BY_EPISODE = {name: f"metadata/{name}" for name in OF_EPISODES}


def part_of(stored: Mapping[str, Any], steps: np.ndarray, episodes: np.ndarray) -> dict[str, Any]:
    """Returns the layout of these episodes alone. `steps` are all of their rows, in increasing order."""
    rows = dict.fromkeys(stored, steps) | dict.fromkeys(BY_EPISODE.values(), episodes)
    found = {HEADER: np.asarray(stored[HEADER][()])} if HEADER in stored else {}
    if NEXT_ROW in stored:
        following = _taken(stored[NEXT_ROW], steps)
        observed = np.sort(np.append(steps, rows_outside(following, steps)), kind="stable")
        rows |= {name: observed for name in stored if name == "observations" or name.startswith(IMAGES)}
        found[NEXT_ROW] = np.searchsorted(observed, following).astype(np.int32)
    return found | {name: _taken(array, rows[name]) for name, array in stored.items() if name not in found}


def _taken(array: Any, rows: np.ndarray) -> Any:
    """Reads increasing rows, with one slice for each run of them."""
    if isinstance(array, Mapping):
        return {name: _taken(part, rows) for name, part in array.items()}
    shape = len(rows), *array.shape[1:]
    taken = machine.aligned_bytes(shape) if array.dtype == np.uint8 else np.empty(shape, array.dtype)
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    if len(firsts) > len(rows) / 8 and isinstance(array, np.ndarray):
        return array[rows]
    for first, end in zip(firsts, [*firsts[1:], len(rows)], strict=True):
        taken[first:end] = array[rows[first] : rows[end - 1] + 1]
    return taken


def ranges(terminals: Any, timeouts: Any, rewards: Any, *, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the steps and the episodes of consecutive parts, each of about `count` rows."""
    start = episode = 0
    while start < len(terminals):
        length = count
        while (end := _last_end(terminals, timeouts, start + length // 2, start + length)) is None:
            length *= 2
        if rewards is not None and np.isnan(rewards[end : end + 1]).any():  # a row with the final observation
            end += 1
        is_end = np.any([np.ravel(flags[start : end - 1]) for flags in (terminals, timeouts) if flags is not None], 0)
        episodes = 1 + int(is_end.sum())
        yield np.arange(start, end), episode + np.arange(episodes)
        start = end
        episode += episodes


def _last_end(terminals: Any, timeouts: Any, low: int, high: int) -> int | None:
    """Prefers a timeout, since some logs go on after a terminal with no reset."""
    if high >= len(terminals):
        return len(terminals)
    for flags in timeouts, terminals:
        if flags is not None and len(found := np.flatnonzero(flags[low:high])):
            return low + int(found[-1]) + 1
    return None
