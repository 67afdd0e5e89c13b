"""One answer to the question that a log is asked: is the candidate better than the policy that made the log?"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal

from scipy import special

from jaxrl_offline.estimators.gains import Comparison
from jaxrl_offline.estimators.intervals import Estimate

Outcome = Literal["better", "worse", "undecided", "untrusted"]

LOGGING_POLICY = "the logging policy"

POWER = 0.8
"""The chance that `Verdict.more` further rows settle a gain of the size seen."""


@dataclasses.dataclass(frozen=True)
class Measure:
    """What policies are compared by."""

    name: str = "mean reward"
    less_is_better: bool = False

    @classmethod
    def of_mean(cls, outcome: str, less_is_better: bool, has_costs: bool) -> "Measure":
        costs = " plus costs" if less_is_better else " net of costs"
        return cls(f"mean {outcome}{costs * has_costs}", less_is_better)

    @property
    def sign(self) -> int:
        """The factor that turns a change in the measure into an improvement, and back."""
        return -1 if self.less_is_better else 1


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The decision on whether a candidate beats the baseline, with its estimated gain."""

    outcome: Outcome
    candidate: str
    gain: Estimate
    """The candidate's value minus the baseline's. With several candidates, it is corrected for picking the best."""
    confidence: float
    candidates: int = 1
    causes: tuple[str, ...] = ()
    """The warnings that void the comparison."""
    more: int | None = None
    """If the outcome is undecided, about this many more units would settle such a gain, with 80% power."""
    unit: str = "rows"
    baseline: str = LOGGING_POLICY
    measure: Measure = Measure()
    uncorrected: float = math.nan
    """The gain before that correction, as the table of candidates has it."""

    @property
    def sentence(self) -> str:
        subject = self.candidate
        if self.candidates > 1:
            subject += f", the best of {self.candidates:,} candidates,"
        return {
            "better": f"{subject} is better than {self.baseline}.",
            "worse": f"{subject} is worse than {self.baseline}.",
            "undecided": f"the log cannot tell whether {subject} is better or worse than {self.baseline}.",
            "untrusted": f"the comparison of {subject} with {self.baseline} cannot be trusted.",
        }[self.outcome]


def decide(
    comparison: Comparison,
    candidate: str,
    confidence: float,
    size: int,
    causes: Iterable[str] = (),
    unit: str = "rows",
    baseline: str | None = None,
    measure: Measure | None = None,
) -> Verdict:
    """The verdict on the best candidate of a log with `size` units. Any cause voids it.

    The comparison is of improvements, and the verdict gives its gain in the measure's own sign.
    """
    measure = measure or Measure()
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
    return Verdict(
        outcome=outcome,
        candidate=candidate,
        gain=gain.times(measure.sign),
        confidence=confidence,
        candidates=len(comparison.gains),
        causes=causes,
        more=more,
        unit=unit,
        baseline=baseline or LOGGING_POLICY,
        measure=measure,
        uncorrected=comparison.gains[comparison.best].times(measure.sign).value,
    )


def _more_needed(comparison: Comparison, size: int) -> int | None:
    """Estimates the further units needed, to two digits, as the standard error falls with the root of the size."""
    wanted = (comparison.critical_value + special.ndtri(POWER)) * comparison.standard_error
    seen = abs(comparison.gain.value)
    if not 0 < wanted < 1e6 * seen:
        return None
    more = max(size * ((wanted / seen) ** 2 - 1), size / 10)
    step = 10 ** max(math.floor(math.log10(more)) - 1, 0)
    return step * math.ceil(more / step)
