"""The effects of actions as text, as JSON and as a page."""

import dataclasses
from typing import Any

from jaxrl_offline.ope.bandit.effects import Effect, EffectAnalysis
from jaxrl_offline.reports.ope.intervals import closing_text, level, pairs_json, pairs_text, signed
from jaxrl_offline.reports.ope.mean import group_name, group_warnings, groups_json, trust
from jaxrl_offline.reports.ope.page import Header, Intervals, Page
from jaxrl_offline.reports.ope.verdict import balance_text, distrust, evidence_json, sensitivity_text
from jaxrl_offline.reports.text import cell, text_table

_NO_SPILLOVER = "One row's action does not affect another's outcome."
_TRY_TREATED = "If only the rows that got an action are of interest, --among treated needs less overlap."


def _direction(effect: Effect) -> str:
    if effect.warnings:
        return "untrusted"
    return "higher" if effect.estimate.low > 0 else "lower" if effect.estimate.high < 0 else "undecided"


def _sentences(effect: Effect, analysis: EffectAnalysis) -> list[str]:
    """Returns the finding about one action, and then what stands behind it."""
    subject = f"{analysis.action} = {effect.action}, in place of {analysis.baseline},"
    population = f"all {analysis.rows:,} rows" if analysis.among == "all" else f"the {effect.rows:,} rows that got it"
    measure = f"the mean {analysis.outcome} of {population}"
    value, low, high = effect.estimate
    direction = _direction(effect)
    if direction == "untrusted":
        return [f"The effect of {subject} on {measure} cannot be estimated reliably.", *distrust(effect.warnings)]
    ends = f"between {signed(low)} and {signed(high)}, with {level(analysis.confidence)} confidence."
    if direction == "undecided":
        return [f"The log cannot tell whether {subject} changes {measure}.", f"The change is {signed(value)}: {ends}"]
    finding = f"{subject} {'raises' if value > 0 else 'lowers'} {measure} by {cell(abs(value))}."
    return [finding, f"The change is {ends}", *([sensitivity_text(effect.sensitivity)] if effect.sensitivity else [])]


def _on_baseline(analysis: EffectAnalysis) -> list[str]:
    note = f"{analysis.baseline} is the baseline only because it comes first. Choose another with --baseline."
    return [note] if analysis.is_baseline_arbitrary else []


def _advice(analysis: EffectAnalysis) -> list[str]:
    lacks_overlap = any(x.balance.failed or "population" in " ".join(x.warnings) for x in analysis.effects)
    return [_TRY_TREATED] if lacks_overlap and analysis.among == "all" else []


def _worst(analysis: EffectAnalysis) -> Effect:
    """Returns the effect with the weakest evidence."""
    return min(analysis.effects, key=lambda x: (not x.warnings, x.diagnostics.effective_sample_size or 0))


def _subgroup_warnings(analysis: EffectAnalysis) -> list[str]:
    return list(dict.fromkeys(text for x in analysis.effects for text in group_warnings(x.subgroups, x.warnings)))


def effects_text(analysis: EffectAnalysis) -> str:
    lines = [line for effect in analysis.effects for line in (*_sentences(effect, analysis), "")]
    lines += [line for note in _on_baseline(analysis) for line in (note, "")]
    ends = [f"{level(analysis.confidence)} low", "high"]
    rows = [
        (x.action, x.rows, *x.estimate, x.mean, x.mean - x.estimate.value, x.unadjusted, trust(x.warnings))
        for x in analysis.effects
    ]
    means = ["mean with it", f"with {analysis.baseline}"]
    lines += [text_table([analysis.action, "rows", "effect", *ends, *means, "unadjusted", "trusted"], rows), ""]
    lines += pairs_text(analysis.pairs, analysis.confidence)
    if groups := [
        (x.action, y.name, y.rows, *y.estimate, trust(y.warnings)) for x in analysis.effects for y in x.subgroups
    ]:
        lines += [text_table([analysis.action, str(analysis.by), "rows", "effect", *ends, "trusted"], groups), ""]
    lines.append(balance_text(_worst(analysis).balance))
    return "\n".join(lines + closing_text([*analysis.notes, *_advice(analysis)], _subgroup_warnings(analysis)))


def effects_json(analysis: EffectAnalysis) -> dict[str, Any]:
    effects = [
        {
            "action": x.action,
            **x.estimate._asdict(),
            "direction": _direction(x),
            "rows": x.rows,
            "mean": x.mean,
            "baseline_mean": x.mean - x.estimate.value,
            "unadjusted": x.unadjusted,
            **dataclasses.asdict(x.diagnostics),
            "warnings": x.warnings,
            "subgroups": groups_json(x.subgroups),
            **evidence_json(x.balance, x.sensitivity),
        }
        for x in analysis.effects
    ]
    names = "warnings", "outcome", "baseline", "among", "rows", "missing", "clusters", "confidence", "notes"
    return {
        "effects": effects,
        "pairs": pairs_json(analysis.pairs),
        **{name: getattr(analysis, name) for name in names},
    }


def _header(analysis: EffectAnalysis, less_is_better: bool) -> Header:
    """Colours the finding only if it is clear which way is better, and which action is the baseline."""
    directions = set(map(_direction, analysis.effects))
    label = directions.pop() if len(directions) == 1 else "effects"
    if less_is_better and not analysis.is_baseline_arbitrary:
        label = {"higher": "worse", "lower": "better"}.get(label, label)
    sentences = [line for effect in analysis.effects for line in _sentences(effect, analysis)]
    if len(analysis.effects) > 1:
        sentences.insert(0, f"The effects of {analysis.action} on {analysis.outcome}")
    tone = "plain" if label in ("higher", "lower", "effects") else label
    return Header(
        tone,
        label,
        sentences[0],
        [*sentences[1:], *_on_baseline(analysis), *["Less is taken to be better."] * less_is_better],
    )


def effects_page(analysis: EffectAnalysis, source: str, less_is_better: bool = False) -> Page:
    note = f"With {level(analysis.confidence)} confidence. The line marks no change."
    note += " The intervals hold all together." * (len(analysis.effects) > 1)
    effects = {
        f"{analysis.action} = {x.action}" + " (untrusted)" * bool(x.warnings): x.estimate for x in analysis.effects
    }
    groups = {
        f"{analysis.action} = {x.action}, where {analysis.by} = {group_name(y)}": y.estimate
        for x in analysis.effects
        for y in x.subgroups
    }
    worst = _worst(analysis)
    return Page(
        source=source,
        size=analysis.rows,
        unit="rows",
        header=_header(analysis, less_is_better),
        intervals=[
            Intervals(
                f"Change in the mean {analysis.outcome}, compared with {analysis.action} = {analysis.baseline}",
                note,
                effects,
            ),
            Intervals.of_pairs(analysis.pairs),
            Intervals("Subgroups", "The effect in each. The intervals hold all together.", groups),
        ],
        diagnostics=worst.diagnostics,
        assumptions=[_NO_SPILLOVER, *analysis.notes, *(f"In {text}." for text in _subgroup_warnings(analysis))],
        balance=worst.balance,
        overlap="Two actions can be compared only where similar rows got each. This is the one with least evidence.",
        unsupported="of the rows are unlike any that got this action",
    )
