"""A fitted ensemble, with what is known about it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxrl_offline.dynamics.ensemble import Ensemble


class Error(NamedTuple):
    """The RMS error, in the log's standard deviations, after replaying `steps` actions of held-out episodes."""

    steps: int
    observation: float
    """For numbered states, this is instead the share of predictions that are wrong."""
    reward: float


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A fitted ensemble of the dynamics, with its held-out errors and what it was fitted to."""

    ensemble: Ensemble
    held_out_by: np.ndarray
    """For each episode, the member that never trained on it."""
    errors: tuple[Error, ...]
    ending_error: float
    """The held-out log loss on endings, relative to predicting a constant rate. It is 0 if that has no loss."""
    steps: int
    """The gradient steps that each member took."""
    fingerprint: str
    """The fingerprint of the dataset that the model was fitted to."""
    settings: dict | None = None
    """The settings that `load_or_fit` was given, with the seed."""

    def summary(self) -> str:
        errors = "; ".join(f"{x.observation:.2g} and {x.reward:.2g} at step {x.steps}" for x in self.errors)
        text = (
            f"The model has {self.ensemble.members} members, trained for {self.steps:,} steps. Replaying held-out "
            f"episodes, its RMS errors in the observation and the reward, in standard deviations, are {errors}."
        )
        if self.ending_error:
            text += f" Its log loss on endings is {self.ending_error:.0%} of a constant rate's."
        return text
