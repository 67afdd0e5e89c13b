"""One answer to the question that a log is asked: is the candidate better than the policy that made the log?"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal

from scipy import special

from jaxrl_offline.estimators.gains import Comparison
from jaxrl_offline.estimators.intervals import Estimate

Outcome = Literal["better", "worse", "undecided", "untrusted"]

POWER = 0.8
"""The chance that `Verdict.more` further rows settle a gain of the size seen."""


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The decision on whether a candidate beats the logging policy, with its estimated gain."""

    outcome: Outcome
    candidate: str
    gain: Estimate
    """The gain over the logging policy. With several candidates, it is corrected for picking the best."""
    confidence: float
    candidates: int = 1
    causes: tuple[str, ...] = ()
    """The warnings that void the comparison."""
    more: int | None = None
    """If the outcome is undecided, about this many more units would settle such a gain, with 80% power."""
    unit: str = "rows"

    @property
    def sentence(self) -> str:
        subject = self.candidate
        if self.candidates > 1:
            subject += f", the best of {self.candidates:,} candidates,"
        return {
            "better": f"{subject} is better than the logging policy.",
            "worse": f"{subject} is worse than the logging policy.",
            "undecided": f"the log cannot tell whether {subject} is better or worse than the logging policy.",
            "untrusted": f"the comparison of {subject} with the logging policy cannot be trusted.",
        }[self.outcome]


def decide(
    comparison: Comparison, candidate: str, confidence: float, size: int, causes: Iterable[str] = (), unit: str = "rows"
) -> Verdict:
    """The verdict on the best candidate of a log with `size` units. Any cause voids it."""
    gain = comparison.gain
    causes = tuple(causes)
    if not (causes or math.isfinite(gain.value)):
        causes = ("the log gives no estimate of the gain",)

    outcome: Outcome = "undecided"
    if causes:
        outcome = "untrusted"
    elif gain.low > 0:
        outcome = "better"
    elif gain.high < 0:
        outcome = "worse"
    more = _more_needed(comparison, size) if outcome == "undecided" else None
    return Verdict(outcome, candidate, gain, confidence, len(comparison.gains), causes, more, unit)


def _more_needed(comparison: Comparison, size: int) -> int | None:
    """Estimates the further units needed, to two digits, as the standard error falls with the root of the size."""
    wanted = (comparison.critical_value + special.ndtri(POWER)) * comparison.standard_error
    seen = abs(comparison.gain.value)
    if not 0 < wanted < 1e6 * seen:
        return None
    more = max(size * ((wanted / seen) ** 2 - 1), size / 10)
    step = 10 ** max(math.floor(math.log10(more)) - 1, 0)
    return step * math.ceil(more / step)
