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
from jaxrl_offline.ope.policy import censoring, fqe_size, unpadded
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
        self._cross_fits: dict[str, FittedQ] = {}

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
    def censoring(self) -> censoring.Censoring:
        return censoring.fit(self.inputs.data, self.fold, self.inputs.seed)

    @functools.cached_property
    def row_weights(self) -> np.ndarray:
        """Lets the steps that have a successor stand for those whose episodes dropped out without one."""
        return 1 + self.censoring.odds * self.censoring.hides_successors

    @functools.cached_property
    def model(self) -> Model:
        return self.inputs.fit_model()

    def cross_fit(self, config: fqe.Config, policies: slice = slice(None)) -> FittedQ:
        if (request := repr((config, policies))) not in self._cross_fits:
            fit = self.fit_q(config, policies, self.in_member)
            self._cross_fits[request] = FittedQ(fit, *fit.predict(self.fold[self.inputs.data.episode_of_step]))
        return self._cross_fits[request]

    def fit_q(self, config: fqe.Config, policies: slice, in_member: np.ndarray) -> fqe.Fit:
        inputs = self.inputs
        targets = take(inputs.targets, policies)
        with progress_bar("Q-networks", 0, len(targets.here) * len(in_member), inputs.progress, "fits") as done:
            return fqe.fit(inputs.data, targets, in_member, config, inputs.seed, inputs.horizon, done, self.row_weights)

    def residuals(self, fitted: FittedQ) -> np.ndarray:
        """Computes each step's Bellman residual, which is 0 where a step has no successor."""
        rows = self.rows
        backup = rows.reward + self.inputs.config.discount * ~rows.terminal * fitted.following
        return rows.usable * self.row_weights * (backup - fitted.q)

    def completed_rewards(self, fitted: FittedQ) -> np.ndarray:
        """Adds Q's value of what would follow to a cut-off episode's last reward, so all values have one horizon."""
        data = self.inputs.data
        cut = data.episode_ends[self.is_cut] - 1
        reward = np.tile(data.steps.reward.astype(np.float64), (len(fitted.q), 1))
        continued = reward[:, cut] + self.inputs.config.discount * fitted.following[:, cut]
        reward[:, cut] = np.where(data.usable[cut], continued, fitted.q[:, cut])
        return reward

    def corrections(self, fitted: FittedQ, policy: int, q: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Computes one policy's discounted residuals from any Q and V, with the dropouts weighted back in.

        They are right if either the Q-function or the hazard of dropping out is (Bang and Robins 2005).
        """
        data = self.inputs.data
        discount = self.inputs.config.discount
        own = FittedQ(fitted.fit, *(x[[policy]] for x in fitted[1:]))
        residual = unpadded.residuals(self.completed_rewards(own)[0], q, v, data, discount)
        # A dropout's last backup is a guess. Those that stayed show how far off such a guess is.
        guess = own.q[0] if self.censoring.hides_successors else data.steps.reward + discount * own.following[0]
        surprise = residual + discount**data.time_of_step * (q - guess)
        return self.censoring.weight * (residual + self.censoring.odds * surprise)

    def logged_returns(self, fitted: FittedQ) -> np.ndarray:
        """Estimates each episode's return with no cut or dropout, from fits that end with the logging policy's."""
        starts = self.inputs.data.episode_starts
        return fitted.v[-1, starts] + np.add.reduceat(self.corrections(fitted, -1, fitted.q[-1], fitted.v[-1]), starts)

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
