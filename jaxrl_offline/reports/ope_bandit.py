"""The analysis of a bandit log as text and as JSON."""

import dataclasses
from typing import Any

from jaxrl_offline.estimators import BanditAnalysis
from jaxrl_offline.reports.ope import closing_text, verdict_text
from jaxrl_offline.reports.text import cell, text_table


def bandit_text(analysis: BanditAnalysis, confidence: float) -> str:
    found = analysis.diagnostics
    rows = [(name, *estimate, analysis.thresholds.get(name)) for name, estimate in analysis.estimates.items()]
    level = f"{100 * confidence:g}%"
    doubt = " Do not rely on this: see the warnings." if found.warnings else ""
    lines = [
        text_table(
            ["estimator", "value", f"{level} low", "high", "threshold"],
            [*rows, ("logging policy", *analysis.behavior, None)],
        ),
        "",
        f"By dr the target is {verdict_text(analysis.improvement)}.{doubt}",
        f"High-confidence lower bound ({level}): {cell(analysis.lower_bound)}",
        f"Effective sample size {cell(found.effective_sample_size)} of {len(analysis.log.reward):,} rows; "
        f"largest weight share {cell(found.largest_weight_share)}; "
        f"target mass outside the log {cell(found.unsupported_mass)}",
    ]
    return "\n".join(lines + closing_text(analysis.notes, found.warnings))


def bandit_json(analysis: BanditAnalysis, confidence: float) -> dict[str, Any]:
    return {
        "estimates": {name: estimate._asdict() for name, estimate in analysis.estimates.items()},
        **dataclasses.asdict(analysis.diagnostics),
        "behavior": analysis.behavior._asdict(),
        "improvement": analysis.improvement._asdict(),
        "lower_bound": analysis.lower_bound,
        "thresholds": analysis.thresholds,
        "rows": len(analysis.log.reward),
        "confidence": confidence,
        "estimated_propensities": analysis.estimated_propensities,
        "notes": analysis.notes,
    }
