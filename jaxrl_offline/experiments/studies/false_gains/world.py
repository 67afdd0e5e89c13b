"""What a world gives: logs whose truth is known, and the commands that a user would run on them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

Answer = Mapping[str, Any]
"""A command's JSON."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """One log, written to disk."""

    commands: Sequence[Sequence[Any]]
    """Run in order. The last is given --json, and its answer is judged."""
    oracle_says_better: Callable[[Answer], bool]
    """The decision of a statistician who knows the true models, but has only this log and these candidates."""
    true_gain: Callable[[Answer], float]
    """Gives the true gain of the candidate that the verdict is about."""
    held: Callable[[Answer], Mapping[str, bool]] = lambda answer: {}
    """Whether each further kind of interval that was printed holds the truth."""


@dataclasses.dataclass(frozen=True)
class World:
    summary: str
    write: Callable[[Path, np.random.Generator, bool], Trial]
    """Writes a trial, given an empty folder, a generator and whether there is a real gain."""
    logs: int = 200


def holds(interval: Mapping[str, float | None], truth: float) -> bool:
    """Tells whether an interval holds the truth. An end that JSON leaves null is infinite."""
    low = interval["low"]
    high = interval["high"]
    return (low is None or low <= truth) and (high is None or truth <= high)


def any_is_positive(gains: Sequence[np.ndarray], unit: np.ndarray | None = None) -> bool:
    """Tests each candidate as the oracle does: Student's t at 95% on the means of equal units, with Bonferroni."""
    samples = gains if unit is None else [np.bincount(unit, terms) for terms in gains]
    chances = [stats.ttest_1samp(terms, 0, alternative="greater").pvalue for terms in samples if terms.any()]
    return bool(min(chances, default=1) < 0.025 / len(gains))


def winner(answer: Answer) -> str:
    return answer["verdict_details"]["candidate"]
