"""A ranking of policies as text, as JSON and as a page."""

import dataclasses
from typing import Any

from jaxrl_offline.ope.policy.ranking import Ranking
from jaxrl_offline.reports.ope.intervals import closing_text, interval_text
from jaxrl_offline.reports.ope.page import FUTURE_IS_ALIKE, Intervals, VerdictPage
from jaxrl_offline.reports.ope.verdict import balance_text, evidence_json, verdict_json, verdict_lines
from jaxrl_offline.reports.text import cell, text_table


def ranking_text(ranking: Ranking, confidence: float) -> str:
    lines = [*verdict_lines(ranking.verdict, ranking.sensitivity), "", _table(ranking, confidence)]
    first, *others = ranking.policies
    if tied := sum(not policy.versus_best.high < 0 for policy in others):
        lines += ["", f"The log cannot tell {first.name} from {tied} of the others."]
    notes = [*ranking.notes, *([balance_text(ranking.balance)] if ranking.balance else [])]
    warnings = [f"{policy.name}: {warning}" for policy in ranking.policies for warning in policy.diagnostics.warnings]
    return "\n".join(lines + closing_text(notes, warnings))


def _table(ranking: Ranking, confidence: float) -> str:
    rows = []
    for place, policy in enumerate(ranking.policies):
        checked = policy.diagnostics
        row: dict[str, Any] = {"run": policy.name}
        row |= zip(("value", f"{100 * confidence:g}% low", "high"), policy.estimate, strict=True)
        row["difference from the best"] = interval_text(policy.versus_best) if place else None
        row["off support"] = checked.unsupported_mass
        if checked.effective_sample_size is not None:
            row |= {"ESS": checked.effective_sample_size, "top weight": checked.largest_weight_share}
        rows.append(row | {f"by {name}": value for name, value in policy.other_estimates.items()})
    logging = ["logging policy", *ranking.behavior, *[None] * (len(rows[0]) - 4)]
    return text_table(list(rows[0]), [*(list(row.values()) for row in rows), logging])


def ranking_json(ranking: Ranking, confidence: float) -> dict[str, Any]:
    policies = [
        {
            "path": policy.name,
            **policy.estimate._asdict(),
            "versus_best": policy.versus_best._asdict(),
            "versus_behavior": policy.versus_behavior._asdict(),
            **dataclasses.asdict(policy.diagnostics),
            "other_estimates": policy.other_estimates,
        }
        for policy in ranking.policies
    ]
    return {
        **verdict_json(ranking.verdict),
        "ranking": policies,
        "behavior": ranking.behavior._asdict(),
        "estimator": ranking.estimator,
        "discount": ranking.discount,
        "horizon": ranking.horizon or "unlimited",
        "episodes": ranking.episodes,
        **evidence_json(ranking.balance, ranking.sensitivity),
        "confidence": confidence,
        "estimated_propensities": ranking.estimated_propensities,
        "notes": ranking.notes,
    }


def ranking_page(ranking: Ranking, source: str) -> VerdictPage:
    verdict = ranking.verdict
    judged = next(policy for policy in ranking.policies if policy.name == verdict.candidate)
    gains = {judged.name: verdict.gain} | {x.name: x.versus_behavior for x in ranking.policies if x is not judged}
    values = {x.name: x.estimate for x in ranking.policies} | {"the logging policy": ranking.behavior}
    sections = [
        Intervals.of_gains(gains, "return", verdict.confidence),
        Intervals.of_values(values, "Return", ranking.behavior.value),
    ]
    others = [f"{x.name}: {text}." for x in ranking.policies if x is not judged for text in x.diagnostics.warnings]
    others += [f"By {name}, {judged.name} is worth {cell(value)}." for name, value in judged.other_estimates.items()]
    assumptions = [FUTURE_IS_ALIKE, *ranking.notes, *others]
    evidence = ranking.balance, ranking.sensitivity
    return VerdictPage(source, verdict, sections, judged.diagnostics, ranking.episodes, assumptions, *evidence)
