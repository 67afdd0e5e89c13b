"""A verdict, and what stands behind it, in plain words and as JSON."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.estimators.sensitivity import MAX_STRENGTH, Sensitivity
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.pairs import Pair
from jaxrl_offline.ope.verdict import Verdict
from jaxrl_offline.reports.ope.intervals import level, signed


def verdict_lines(verdict: Verdict, sensitivity: Sensitivity | None = None, pairs: Sequence[Pair] = ()) -> list[str]:
    """Returns the lines that a report opens with."""
    return [f"Verdict: {verdict.outcome}. {headline(verdict)}", *explanation(verdict, sensitivity, pairs)]


def headline(verdict: Verdict) -> str:
    """Returns the verdict's sentence, capitalised unless it starts with a name that the user chose."""
    sentence = verdict.sentence
    return f"T{sentence[1:]}" if sentence.startswith("the ") else sentence


def explanation(verdict: Verdict, sensitivity: Sensitivity | None = None, pairs: Sequence[Pair] = ()) -> list[str]:
    if verdict.causes:
        return distrust(verdict.causes)
    if not any(verdict.gain):
        return ["The two do the same in every logged case."]
    value, low, high = map(signed, verdict.gain)
    measure = verdict.measure
    lines = [
        f"It changes the {measure.name} by {value}: between {low} and {high}, with {level(verdict.confidence)} "
        f"confidence. {'Less' if measure.less_is_better else 'More'} is taken to be better."
    ]
    if (shown := signed(verdict.uncorrected)) != value:
        lines.append(
            f"The table shows {shown} for it. The best of several candidates looks better than it is, "
            f"and {value} allows for that."
        )
    others = {x.one if x.other == verdict.candidate else x.other: x for x in pairs if verdict.candidate in x[:2]}
    if tied := [name for name, pair in others.items() if not (pair.is_clear or name == verdict.baseline)]:
        lines.append(f"The log cannot tell {verdict.candidate} from {listed(tied)}.")
    if verdict.more:
        lines.append(f"About {verdict.more:,} more {verdict.unit} would probably settle a difference of this size.")
    if sensitivity and verdict.outcome != "undecided":
        lines.append(sensitivity_text(sensitivity))
    return lines


def distrust(causes: Iterable[str]) -> list[str]:
    return [f"Do not rely on this: {cause}." for cause in causes]


def gain_word(verdict: Verdict) -> str:
    """Returns what to call a difference from the baseline. Where less is better, a positive one is no gain."""
    return "change" if verdict.measure.less_is_better else "gain"


def sensitivity_text(sensitivity: Sensitivity) -> str:
    def factor(strength: float) -> str:
        return f"{strength:.2f}" if math.isfinite(strength) else f"over {MAX_STRENGTH:g}"

    return (
        f"Something that the log lacks would have to change the odds of an action by a factor of "
        f"{factor(sensitivity.erases_verdict)} to undo this finding, and {factor(sensitivity.erases_gain)} to erase "
        "the difference."
    )


def balance_text(balance: Balance) -> str:
    if not balance.terms:
        return "There is no context whose balance could be checked."
    if balance.failed:
        return f"Balance fails: {balance.complaint()}."
    return f"Weighting balances the context: none of {balance.terms:,} terms is clearly off."


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    """Returns the keys that a command's JSON opens with."""
    details = {
        "sentence": headline(verdict),
        "candidate": verdict.candidate,
        "candidates": verdict.candidates,
        "baseline": verdict.baseline,
        "measure": verdict.measure.name,
        "less_is_better": verdict.measure.less_is_better,
        "gain": verdict.gain._asdict(),
        "uncorrected_gain": verdict.uncorrected,
        "causes": verdict.causes,
        f"more_{verdict.unit}": verdict.more,
    }
    return {"verdict": verdict.outcome, "verdict_details": details}


def evidence_json(balance: Balance | None, sensitivity: Sensitivity | None) -> dict[str, Any]:
    return {
        "balance": balance and _balance_json(balance),
        "sensitivity": sensitivity and dataclasses.asdict(sensitivity),
    }


def _balance_json(balance: Balance) -> dict[str, Any]:
    worst = [imbalance._asdict() | {"fails": imbalance.fails} for imbalance in balance.worst]
    return {"balanced": not balance.failed, "terms": balance.terms, "worst": worst}
