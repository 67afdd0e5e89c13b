"""The networks behind the methods, each fitted when it is first asked for."""

import functools
from typing import NamedTuple

import numpy as np

from jaxrl_offline.dynamics import Model
from jaxrl_offline.estimators import fqe, fqe_size, models
from jaxrl_offline.estimators.methods.interface import Question
from jaxrl_offline.estimators.q_function import return_mean_and_spread
from jaxrl_offline.estimators.rows import Rows, take
from jaxrl_offline.progress import progress_bar


class FittedQ(NamedTuple):
    """Each array is (policies, steps), from the member that did not train on the step."""

    fit: fqe.Fit
    q: np.ndarray
    v: np.ndarray
    following: np.ndarray


class Fits:
    def __init__(self, question: Question) -> None:
        self.question = question
        data = question.data
        self.fold = models.assign_folds(len(data.episode_ends), question.seed, question.fits, question.cluster)
        self.in_member = self.fold != np.arange(question.fits)[:, None]
        self.is_cut = ~data.steps.terminal[data.episode_ends - 1] & (data.episode_lengths != question.horizon)
        """For each episode, whether the log stops before it does."""

    @functools.cached_property
    def sized(self) -> fqe_size.Sized:
        question = self.question
        return fqe_size.choose(question.data, self.fold == 0, question.config, question.seed, question.horizon)

    @functools.cached_property
    def scale(self) -> float:
        """The deviation of the logged returns, against which a gap between estimates is large or small."""
        return return_mean_and_spread(self.question.data, self.question.config.discount)[1]

    @functools.cached_property
    def model(self) -> Model:
        return self.question.fit_model()

    def cross_fit(self, config: fqe.Config, policies: slice = slice(None)) -> FittedQ:
        fit = self.fit_q(config, policies, self.in_member)
        return FittedQ(fit, *fit.predict(self.fold[self.question.data.episode_of_step]))

    def fit_q(self, config: fqe.Config, policies: slice, in_member: np.ndarray) -> fqe.Fit:
        question = self.question
        targets = take(question.targets, policies)
        with progress_bar("Q-networks", 0, len(targets.here) * len(in_member), question.progress, "fits") as done:
            return fqe.fit(question.data, targets, in_member, config, question.seed, question.horizon, done)

    def residuals(self, fitted: FittedQ) -> np.ndarray:
        """Of the Bellman equation, and 0 where a step has no successor."""
        question = self.question
        rows = Rows.of(question.data).ending_at(question.horizon)
        return rows.usable * (rows.reward + question.config.discount * ~rows.terminal * fitted.following - fitted.q)

    def completed_rewards(self, fitted: FittedQ) -> np.ndarray:
        """A cut-off episode's last reward gains what Q says would have followed, so all values have one horizon."""
        data = self.question.data
        cut = data.episode_ends[self.is_cut] - 1
        reward = np.tile(data.steps.reward.astype(np.float64), (len(fitted.q), 1))
        continued = reward[:, cut] + self.question.config.discount * fitted.following[:, cut]
        reward[:, cut] = np.where(data.usable[cut], continued, fitted.q[:, cut])
        return reward

    @functools.cached_property
    def tail(self) -> float:
        """The share of all the discounts up to the horizon that falls after the log stops."""
        discount = self.question.config.discount
        horizon = self.question.horizon
        steps = self.question.data.episode_lengths
        if horizon is None:
            after = discount**steps
        elif discount == 1:
            after = 1 - steps / horizon
        else:
            after = (discount**steps - discount**horizon) / (1 - discount**horizon)
        return float(np.mean(self.is_cut * after))
