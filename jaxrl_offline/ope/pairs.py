"""The paired difference between every two policies."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jaxrl_offline.estimators import gains
from jaxrl_offline.estimators.gains import Spread
from jaxrl_offline.estimators.intervals import Estimate

MOST_PAIRED = 20
"""Only this many policies are paired, since the pairs grow with the square."""


class Pair(NamedTuple):
    one: str
    other: str
    difference: Estimate
    """The value of `one` minus that of `other`."""

    @property
    def is_clear(self) -> bool:
        return self.difference.low > 0 or self.difference.high < 0


def differences(names: Sequence[str], spread_of: Callable[[str, str], Spread], confidence: float) -> tuple[Pair, ...]:
    """Pairs the first policies, with intervals that all hold at once (Sidak 1967)."""
    pairs = list(itertools.combinations(names[:MOST_PAIRED], 2))
    return tuple(Pair(*pair, gains.simultaneous(spread_of(*pair), confidence ** (1 / len(pairs)))[0]) for pair in pairs)


def with_baseline(gained: Mapping[str, Estimate], baseline: str | None) -> tuple[Pair, ...]:
    """Pairs each policy with the baseline by its gain, so that no pair contradicts the verdict."""
    return () if baseline is None else tuple(Pair(name, baseline, gained[name]) for name in list(gained)[:MOST_PAIRED])
