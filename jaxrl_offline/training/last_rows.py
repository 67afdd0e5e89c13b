"""The rows at which episodes were cut off with no successor."""

import dataclasses
from typing import Literal

import numpy as np

from jaxrl_offline.data.dataset import Dataset

Use = Literal["drop", "keep", "end"]

_FEW_ROWS = 0.02

NOTES = {
    "drop": "Left out {:,} rows that were cut off with no successor.",
    "keep": "{:,} rows were cut off with no successor, so each stands in for its own. See --last-rows.",
    "end": "{:,} rows were cut off with no successor but hold most of the reward, so they end their episodes. "
    "See --last-rows.",
}


def use_for(data: Dataset) -> Use:
    """Chooses how to treat these rows. Dropping many would lose their rewards, and favour episodes that end."""
    is_cut = ~data.usable
    reward = data.steps.reward
    outcome = np.abs(reward - np.median(reward[data.usable]))[~data.steps.terminal]
    at_cuts = outcome[is_cut[~data.steps.terminal]]
    if at_cuts.sum() > 0.5 * outcome.sum() and at_cuts.mean() > 10 * np.mean(outcome[~is_cut[~data.steps.terminal]]):
        return "end"
    return "keep" if is_cut.mean() > _FEW_ROWS else "drop"


def used(data: Dataset, use: Use) -> Dataset:
    if use == "drop":
        return data
    steps = data.steps.replace(terminal=data.steps.terminal | ~data.usable) if use == "end" else data.steps
    return dataclasses.replace(data, steps=steps, usable=np.ones_like(data.usable))
