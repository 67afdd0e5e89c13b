"""A dataset's summary as text, and its episodes as a plot."""

import os
from typing import Any

from jaxrl_offline.data import Box, Dataset
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.text import cell


def summary_text(summary: dict[str, Any]) -> str:
    logged_range = Box.of(summary["action_min"], summary["action_max"])
    lines = {
        "source": summary["source"],
        "regenerated": summary["regenerated"] and f"by the recipe of {summary['regenerated']}; not the published file",
        "shards": summary.get("shards"),
        "transitions": f"{summary['transitions']:,}",
        "episodes": "{episodes:,} ({terminals:,} terminal, {timeouts:,} cut off)".format(**summary),
        "observation size": summary["observation_size"],
        "images": ", ".join(f"{path} {' x '.join(map(str, x))}".strip() for path, x in summary["images"].items()),
        "observation parts": ", ".join(summary["observation_parts"] or ()),
        "simulator": summary["env"],
        "action size": summary["action_size"],
        "action space": summary["action_space"] or "continuous, bounds not declared",
        "logged actions": logged_range,
        "behaviour probabilities": "recorded" if summary["has_behavior_probabilities"] else "not recorded",
    }
    for name in "return", "length", "reward":
        lines[name] = ", ".join(f"{key} {cell(value)}" for key, value in summary[name].items())
    if summary["rows_without_successor"]:
        lines["left out"] = f"{summary['rows_without_successor']:,} rows cut off with no successor; their rewards count"
    if summary["unflagged_jumps"]:
        lines["jumps"] = (
            "{unflagged_jumps:,} steps look like resets although no flag is set, first at row {first_jump_row}".format(
                **summary
            )
        )
    return "\n".join([*(f"{name:<25}{value}" for name, value in lines.items() if value), *summary["notes"]])


def plot_episodes(data: Dataset, path: str | os.PathLike) -> None:
    ended = data.steps.terminal[data.episode_ends - 1]
    with figure(path, columns=2, size=(9, 3.5)) as panels:
        for axes, name, values in zip(
            panels, ("return", "length"), (data.episode_returns, data.episode_lengths), strict=True
        ):
            axes.hist([values[ended], values[~ended]], bins=30, stacked=True, label=["terminal", "cut off"])
            axes.set(xlabel=name, ylabel="episodes")
        panels[0].legend()
