"""What a policy does, in words and as JSON."""

from typing import Any

import numpy as np

from jaxrl_offline.ope.choices import Choices
from jaxrl_offline.reports.text import cell

_MOST_SHOWN = 12


def choices_lines(name: str, choices: Choices, unit: str = "rows") -> list[str]:
    """Says how often the policy takes each action, commonest first, or how much of each amount it gives."""
    if not choices.discrete:
        rows = list(zip(choices.names, choices.chosen.tolist(), choices.logged.tolist(), strict=False))[:_MOST_SHOWN]
        return [f"{name} sets {x} to {cell(own)} on average, where the log has {cell(its)}." for x, own, its in rows]
    used = [i for i in np.argsort(-choices.chosen, kind="stable") if choices.chosen[i] > 0]
    lines = [
        f"{name} chooses {choices.names[i]} in {choices.chosen[i] * choices.rows:,.0f} of the {choices.rows:,} {unit} "
        f"({choices.chosen[i]:.1%}, against {choices.logged[i]:.1%} in the log)."
        for i in used[:_MOST_SHOWN]
    ]
    if rest := used[_MOST_SHOWN:]:
        lines.append(f"In the other {choices.chosen[rest].sum():.1%} it chooses among {len(rest):,} more actions.")
    return lines


def choices_json(choices: Choices) -> dict[str, Any]:
    return {"choices": dict(zip(choices.names, choices.chosen.tolist(), strict=False)), "rule": list(choices.rule)}
