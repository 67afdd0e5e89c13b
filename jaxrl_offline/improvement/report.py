"""What `improve` found, as text, as JSON and as a page."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxrl_offline.improvement.choosing import Candidate
from jaxrl_offline.improvement.result import Improvement
from jaxrl_offline.reports.ope import policy
from jaxrl_offline.reports.ope.intervals import signed
from jaxrl_offline.reports.ope.page import Page
from jaxrl_offline.reports.ope.verdict import gain_word
from jaxrl_offline.reports.text import text_table


def advice(found: Improvement) -> str:
    if found.verdict.outcome == "better":
        return f"Use the policy in {found.run}."
    return f"Keep the present policy. No run is shown to be as good, and the safest is {found.run}."


def as_text(found: Improvement) -> str:
    sign = found.verdict.measure.sign
    rows = [
        [_role(x, found), x.name, signed(sign * x.gain), x.standard_error, x.distance, len(x.warnings)]
        for x in found.candidates
    ]
    table = text_table(["", "candidate", gain_word(found.verdict), "standard error", "distance", "warnings"], rows)
    verdict = policy.ranking_text(found.ranking, found.verdict.confidence)
    warned = "\n".join(f"{x.name}: {warning}." for x in found.candidates for warning in x.warnings)
    return "\n\n".join(filter(None, [advice(found), verdict, _method(found), table, warned, f"Page: {found.page}"]))


def as_json(found: Improvement) -> dict[str, Any]:
    return policy.ranking_json(found.ranking, found.verdict.confidence) | {
        "run": found.run,
        "advice": advice(found),
        "page": found.page,
        "split": found.episodes,
        "candidates": [dataclasses.asdict(x) | _roles(x, found) for x in found.candidates],
    }


def as_page(found: Improvement) -> Page:
    page = policy.ranking_page(found.ranking, Path(found.ranking.source).name)
    header = page.header._replace(reasons=[advice(found), *page.header.reasons])
    return dataclasses.replace(page, header=header, assumptions=[*page.assumptions, _method(found)])


def _method(found: Improvement) -> str:
    sizes = found.episodes
    return (
        f"{len(found.candidates)} candidates were learned from {sizes['learning']:,} {found.verdict.unit}. Another "
        f"{sizes['choosing']:,} chose {found.chosen.name}, and the verdict is from the remaining "
        f"{sizes['judging']:,} alone."
    )


def _roles(candidate: Candidate, found: Improvement) -> dict[str, bool]:
    is_fallback = found.verdict.outcome != "better"
    return {"chosen": candidate is found.chosen, "safest": is_fallback and candidate is found.named}


def _role(candidate: Candidate, found: Improvement) -> str:
    return ", ".join(role for role, has in _roles(candidate, found).items() if has)
