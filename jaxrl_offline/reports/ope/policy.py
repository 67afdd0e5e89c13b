"""A ranking of policies as text, as JSON and as a page."""

import dataclasses
from typing import Any

from jaxrl_offline.ope.policy.comparing import Ranking
from jaxrl_offline.ope.verdict import LOGGING_POLICY
from jaxrl_offline.reports.ope.choices import choices_json, choices_lines
from jaxrl_offline.reports.ope.intervals import closing_text, interval_text, level, pairs_json, pairs_text
from jaxrl_offline.reports.ope.page import FUTURE_IS_ALIKE, Header, Intervals, Page
from jaxrl_offline.reports.ope.verdict import balance_text, evidence_json, gain_word, verdict_json, verdict_lines
from jaxrl_offline.reports.text import cell, text_table


def ranking_text(ranking: Ranking, confidence: float) -> str:
    lines = [*verdict_lines(ranking.verdict, ranking.sensitivity, ranking.pairs), ""]
    lines += [*ranking.judged.choices.rule, *_choices(ranking), "", _table(ranking, confidence), ""]
    lines += pairs_text(ranking.pairs, confidence)
    notes = [*ranking.notes, *([balance_text(ranking.balance)] if ranking.balance else [])]
    warnings = [f"{policy.name}: {warning}" for policy in ranking.policies for warning in policy.diagnostics.warnings]
    return "\n".join(lines[:-1] + closing_text(notes, warnings))


def _choices(ranking: Ranking) -> list[str]:
    return choices_lines(
        ranking.judged.name, ranking.judged.choices, "rows" if ranking.verdict.unit == "rows" else "logged steps"
    )


def _table(ranking: Ranking, confidence: float) -> str:
    verdict = ranking.verdict
    rows = []
    for policy in ranking.policies:
        checked = policy.diagnostics
        row: dict[str, Any] = {"run": policy.name}
        row |= zip(("value", f"{level(confidence)} low", "high"), policy.estimate, strict=True)
        row[gain_word(verdict)] = None if policy.name == verdict.baseline else interval_text(policy.gain)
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
            "versus_baseline": policy.versus_baseline and policy.versus_baseline._asdict(),
            **choices_json(policy.choices),
            **dataclasses.asdict(policy.diagnostics),
            "other_estimates": policy.other_estimates,
        }
        for policy in ranking.policies
    ]
    return {
        **verdict_json(ranking.verdict),
        "ranking": policies,
        "pairs": pairs_json(ranking.pairs),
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


def ranking_page(ranking: Ranking, source: str) -> Page:
    verdict = ranking.verdict
    judged = ranking.judged
    gains = {x.name: x.gain for x in (judged, *ranking.policies) if x.name != verdict.baseline}
    values = {x.name: x.estimate for x in ranking.policies} | {LOGGING_POLICY: ranking.behavior}
    sections = [
        Intervals.of_gains(gains, verdict),
        Intervals.of_pairs(ranking.pairs),
        Intervals.of_values(values, verdict, ranking.behavior.value),
    ]
    others = [f"{x.name}: {text}." for x in ranking.policies if x is not judged for text in x.diagnostics.warnings]
    others += [f"By {name}, {judged.name} is worth {cell(value)}." for name, value in judged.other_estimates.items()]
    return Page(
        source=source,
        size=ranking.episodes,
        unit=verdict.unit,
        header=Header.of(verdict, ranking.sensitivity, ranking.pairs),
        intervals=sections,
        diagnostics=judged.diagnostics,
        assumptions=[FUTURE_IS_ALIKE, *ranking.notes, *others],
        balance=ranking.balance,
        rule=judged.choices.rule,
        choices=_choices(ranking),
    )
