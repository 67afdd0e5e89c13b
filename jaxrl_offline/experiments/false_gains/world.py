"""What a world gives: logs whose truth is known, and the commands that a user would run on them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Answer = Mapping[str, Any]
"""A command's JSON."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """One log, written to disk."""

    commands: Sequence[Sequence[Any]]
    """Run in order. The last is given --json, and its answer is judged."""
    oracle_says_better: bool
    """The decision of a statistician who knows the true models, but has only this log."""
    true_gain: Callable[[Answer], float]
    """Of the candidate that the verdict is about."""
    held: Callable[[Answer], Mapping[str, bool]] = lambda answer: {}
    """Whether each further kind of interval that was printed holds the truth."""
    says_better: Callable[[Answer], bool] = lambda answer: answer["verdict"] == "better"


@dataclasses.dataclass(frozen=True)
class World:
    summary: str
    write: Callable[[Path, np.random.Generator, bool], Trial]
    """From an empty folder, a generator and whether there is a real gain."""
    logs: int = 200


def holds(interval: Mapping[str, float | None], truth: float) -> bool:
    """An end that JSON leaves null is infinite."""
    low = interval["low"]
    high = interval["high"]
    return (low is None or low <= truth) and (high is None or truth <= high)
