"""A ranking of policies as text and as JSON."""

import dataclasses
from typing import Any

from jaxrl_offline.estimators import Ranking
from jaxrl_offline.reports.ope import closing_text, interval_text, verdict_text
from jaxrl_offline.reports.text import text_table


def ranking_text(ranking: Ranking, confidence: float) -> str:
    header = ["run", "value", f"{100 * confidence:g}% low", "high", "less the best", "off support", "ESS", "top weight"]
    rows: list[tuple] = [
        (
            policy.name,
            *policy.estimate,
            interval_text(policy.versus_best) if place else None,
            policy.diagnostics.unsupported_mass,
            policy.diagnostics.effective_sample_size,
            policy.diagnostics.largest_weight_share,
        )
        for place, policy in enumerate(ranking.policies)
    ]
    rows.append(("logging policy", *ranking.behavior, None, None, None, None))
    width = len(header) if ranking.estimator == "wdr" else -2  # FQE has no weights
    best, *others = ranking.policies
    verdict = f"Best estimate: {best.name}, {verdict_text(best.versus_behavior)}."
    if tied := sum(not policy.versus_best.high < 0 for policy in others):
        verdict += f" The log cannot tell it from {tied} of the others."
    if best.diagnostics.warnings:
        verdict += " Do not rely on this: see the warnings."
    warnings = [f"{policy.name}: {warning}" for policy in ranking.policies for warning in policy.diagnostics.warnings]
    table = text_table(header[:width], [row[:width] for row in rows])
    return "\n".join([table, "", verdict, *closing_text(ranking.notes, warnings)])


def ranking_json(ranking: Ranking, confidence: float) -> dict[str, Any]:
    policies = [
        {
            "path": policy.name,
            **policy.estimate._asdict(),
            "versus_best": policy.versus_best._asdict(),
            "versus_behavior": policy.versus_behavior._asdict(),
            **dataclasses.asdict(policy.diagnostics),
        }
        for policy in ranking.policies
    ]
    return {
        "ranking": policies,
        "behavior": ranking.behavior._asdict(),
        "estimator": ranking.estimator,
        "discount": ranking.discount,
        "horizon": "unlimited",
        "confidence": confidence,
        "estimated_propensities": ranking.estimated_propensities,
        "notes": ranking.notes,
    }
