"""The networks behind the methods, each fitted when it is first asked for."""

import functools
from typing import NamedTuple

import numpy as np

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.dynamics import Model
from jaxrl_offline.estimators import fqe
from jaxrl_offline.estimators.q_function import return_mean_and_spread
from jaxrl_offline.ope.policy import fqe_size
from jaxrl_offline.ope.policy.methods.interface import Inputs


class FittedQ(NamedTuple):
    """Each array is (policies, steps), from the member that did not train on the step."""

    fit: fqe.Fit
    q: np.ndarray
    v: np.ndarray
    following: np.ndarray


class Fits:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        data = inputs.data
        self.sign = -1 if data.less_is_better else 1
        """Turns a value back into the user's sign, for a message."""
        self.fold = assign_folds(len(data.episode_ends), inputs.seed, inputs.fits, inputs.cluster)
        self.in_member = self.fold != np.arange(inputs.fits)[:, None]
        self.is_cut = ~data.steps.terminal[data.episode_ends - 1] & (data.episode_lengths != inputs.horizon)
        """Marks the episodes that the log cuts off before their end."""

    @functools.cached_property
    def rows(self) -> Rows:
        return Rows.of(self.inputs.data).ending_at(self.inputs.horizon)

    @functools.cached_property
    def sized(self) -> fqe_size.Sized:
        inputs = self.inputs
        return fqe_size.choose(inputs.data, self.fold == 0, inputs.config, inputs.seed, inputs.horizon)

    @functools.cached_property
    def scale(self) -> float:
        """The standard deviation of the logged returns, against which a gap between estimates is measured."""
        return return_mean_and_spread(self.inputs.data, self.inputs.config.discount)[1]

    @functools.cached_property
    def model(self) -> Model:
        return self.inputs.fit_model()

    def cross_fit(self, config: fqe.Config, policies: slice = slice(None)) -> FittedQ:
        fit = self.fit_q(config, policies, self.in_member)
        return FittedQ(fit, *fit.predict(self.fold[self.inputs.data.episode_of_step]))

    def fit_q(self, config: fqe.Config, policies: slice, in_member: np.ndarray) -> fqe.Fit:
        inputs = self.inputs
        targets = take(inputs.targets, policies)
        with progress_bar("Q-networks", 0, len(targets.here) * len(in_member), inputs.progress, "fits") as done:
            return fqe.fit(inputs.data, targets, in_member, config, inputs.seed, inputs.horizon, done)

    def residuals(self, fitted: FittedQ) -> np.ndarray:
        """Computes each step's Bellman residual, which is 0 where a step has no successor."""
        rows = self.rows
        return rows.usable * (rows.reward + self.inputs.config.discount * ~rows.terminal * fitted.following - fitted.q)

    def completed_rewards(self, fitted: FittedQ) -> np.ndarray:
        """Adds Q's value of what would follow to a cut-off episode's last reward, so all values have one horizon."""
        data = self.inputs.data
        cut = data.episode_ends[self.is_cut] - 1
        reward = np.tile(data.steps.reward.astype(np.float64), (len(fitted.q), 1))
        continued = reward[:, cut] + self.inputs.config.discount * fitted.following[:, cut]
        reward[:, cut] = np.where(data.usable[cut], continued, fitted.q[:, cut])
        return reward

    @functools.cached_property
    def tail(self) -> float:
        """The share of all the discounts up to the horizon that falls after the log stops."""
        discount = self.inputs.config.discount
        horizon = self.inputs.horizon
        steps = self.inputs.data.episode_lengths
        if horizon is None:
            after = discount**steps
        elif discount == 1:
            after = 1 - steps / horizon
        else:
            after = (discount**steps - discount**horizon) / (1 - discount**horizon)
        return float(np.mean(self.is_cut * after))
