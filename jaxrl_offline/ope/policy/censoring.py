"""Episodes that the log loses before their end, as when patients drop out (Robins and Rotnitzky 1992).

If the sickest leave, those who stay are not typical. Each stands for 1 over its probability of having stayed.
"""

from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.estimators.regression.design import MAX_NUMBERS
from jaxrl_offline.ope.policy import as_bandit, unpadded

_FEWEST_DROPOUTS = 20
# Beyond these the Q-function speaks for the lost episodes, since the few that stay would be mostly noise.
_MAX_HAZARD = 0.8
_MAX_WEIGHT = 20.0


class Censoring(NamedTuple):
    odds: np.ndarray
    """At each step that its episode continues from, the odds that it would have been lost there. Elsewhere 0."""
    weight: np.ndarray
    """At each step, 1 over the probability that its episode was followed that far."""
    dropouts: int = 0
    hides_successors: bool = False

    @property
    def notes(self) -> list[str]:
        note = (
            f"{self.dropouts:,} episodes stop early with no terminal. Values are those with no dropout, and hold if "
            "dropping out depends only on what the log shows. If those episodes really ended, mark them as terminal."
        )
        return [note] if self.dropouts else []


def fit(data: Dataset, episode_fold: np.ndarray, seed: int) -> Censoring:
    """Cross-fits the hazard of dropping out. The longest episodes' cut is a time limit, which no weight corrects."""
    is_last = np.zeros(len(data.usable), bool)
    is_last[data.episode_ends - 1] = True
    at_risk = ~data.steps.terminal & (data.time_of_step < data.episode_lengths.max() - 1)
    is_lost = at_risk & is_last
    if is_lost.sum() < _FEWEST_DROPOUTS or 3 * data.steps.observation.shape[1] > MAX_NUMBERS:
        return Censoring(np.zeros(len(is_last)), np.ones(len(is_last)))

    hides_successors = not data.usable[at_risk].all()
    context = _known_at(data, at_risk, with_successor=not hides_successors)
    fold = episode_fold[data.episode_of_step[at_risk]]
    hazard = cross_fitting.probabilities(context, 1 * is_lost[at_risk], 2, fold, seed=seed).predict()[:, 1]
    odds = np.zeros(len(is_last))
    odds[at_risk] = 1 / (1 - np.minimum(hazard, _MAX_HAZARD)) - 1
    odds[is_last] = 0
    log_weight = unpadded.running_sums(np.log1p(odds), data) - np.log1p(odds)
    weight = np.exp(np.minimum(log_weight, np.log(_MAX_WEIGHT)))
    return Censoring(odds, weight, int(is_lost.sum()), hides_successors)


def _known_at(data: Dataset, rows: np.ndarray, with_successor: bool) -> Context:
    steps = data.steps
    seen = as_bandit.context_of(data)
    numbers = {f"observed {name}": x for name, x in seen.numbers.items()}
    numbers |= {"reward": steps.reward, "time": data.time_of_step}
    categories = {f"observed {name}": x for name, x in seen.categories.items()}
    if isinstance(data.action_space, Discrete):
        categories["action"] = steps.action
    else:
        numbers |= {f"action {i}": x for i, x in enumerate(steps.action.T)}
    if with_successor and data.states:
        categories["next state"] = steps.next_observation[:, 0].astype(int)
    elif with_successor:
        numbers |= {f"next {i}": x for i, x in enumerate(steps.next_observation.T)}
    return Context(int(rows.sum()), *({name: x[rows] for name, x in own.items()} for own in (numbers, categories)))
