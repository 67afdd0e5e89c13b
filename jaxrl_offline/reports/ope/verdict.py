"""A verdict, and what stands behind it, in plain words and as JSON."""

import dataclasses
import math
from typing import Any

from jaxrl_offline.estimators.sensitivity import MAX_STRENGTH, Sensitivity
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.verdict import Verdict
from jaxrl_offline.reports.text import cell


def verdict_lines(verdict: Verdict, sensitivity: Sensitivity | None = None) -> list[str]:
    """Returns the lines that a report opens with."""
    return [f"Verdict: {verdict.outcome}. {headline(verdict)}", *explanation(verdict, sensitivity)]


def headline(verdict: Verdict) -> str:
    """Returns the verdict's sentence, capitalised unless it starts with a name that the user chose."""
    sentence = verdict.sentence
    return f"T{sentence[1:]}" if sentence.startswith("the ") else sentence


def explanation(verdict: Verdict, sensitivity: Sensitivity | None = None) -> list[str]:
    if verdict.causes:
        return [f"Do not rely on this: {cause}." for cause in verdict.causes]
    value, low, high = map(cell, verdict.gain)
    choice = ", after allowing for the choice" if verdict.candidates > 1 else ""
    lines = [
        f"Its gain is {value}, and between {low} and {high} with {100 * verdict.confidence:g}% confidence{choice}."
    ]
    if verdict.more:
        lines.append(f"About {verdict.more:,} more {verdict.unit} would probably settle a difference of this size.")
    if sensitivity and verdict.outcome != "undecided":
        lines.append(sensitivity_text(sensitivity))
    return lines


def sensitivity_text(sensitivity: Sensitivity) -> str:
    def factor(strength: float) -> str:
        return f"{strength:.2f}" if math.isfinite(strength) else f"over {MAX_STRENGTH:g}"

    return (
        f"Something that the log lacks would have to change the odds of an action by a factor of "
        f"{factor(sensitivity.erases_verdict)} to undo this verdict, and {factor(sensitivity.erases_gain)} to erase "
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
        "gain": verdict.gain._asdict(),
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
