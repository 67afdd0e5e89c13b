"""Ranking by weighted doubly robust estimates, with Q cross-fitted."""

import numpy as np

from jaxrl_offline.data import Discrete
from jaxrl_offline.estimators import diagnostics, intervals, sensitivity
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope import balance
from jaxrl_offline.ope.policy import as_bandit, behavior, unpadded
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates, covariance_of, sampling_spread, weighed, widened

_NEGLIGIBLE_TAIL = 0.01
_NOTABLE_TAIL = 0.25


def estimate(fits: Fits) -> Estimates:
    inputs = fits.inputs
    found = _WeightedDr(fits)
    notes = [
        "Estimator: weighted doubly robust, with Q cross-fitted. Intervals resample whole episodes or clusters. They "
        "do not cover the Q-network's bias, on which the estimate leans wherever few episodes carry the weight."
    ]
    if found.tail > _NOTABLE_TAIL:
        notes.append(
            f"About {found.tail:.0%} of each value lies past the end of the logged episodes, and comes from the "
            "Q-network alone. If the episodes really end there, pass --horizon."
        )
    notes += fits.censoring.notes
    estimated = inputs.data.behavior_log_prob is None
    if estimated:
        notes.append(
            "The propensities are estimated, by a cross-fitted network. The result holds only if the observations "
            "are all that the logging policy acted on."
        )
    return Estimates(
        estimator="wdr",
        value=found.influence.value,
        spread=found.spread,
        diagnostics=found.diagnostics,
        notes=notes,
        resampled=found.resampled,
        balance=found.balance,
        sensitivity=found.sensitivity if estimated else None,
        other_estimates={"fqe": found.fit.value.mean(axis=1)},
    )


class _WeightedDr:
    def __init__(self, fits: Fits) -> None:
        self.inputs = inputs = fits.inputs
        assert inputs.log_prob is not None
        data = inputs.data
        discount = inputs.config.discount
        fitted = fits.cross_fit(inputs.config)
        self.fits = fits
        self.fitted = fitted
        self.fit = fitted.fit
        self.q, self.v = fitted.q.copy(), fitted.v.copy()
        known = data.behavior_log_prob
        self.logged = behavior.cross_fit_log_probs(data, fits.fold, inputs.seed) if known is None else known
        self.log_prob = [*inputs.log_prob, self.logged]

        goes_on = np.ones(len(data.usable), bool)
        goes_on[data.episode_ends - 1] = False
        backup = fits.completed_rewards(fitted) + discount * goes_on * fitted.following
        for policy in range(len(backup)):
            self.q[policy], self.v[policy] = _shrunk(self.q[policy], self.v[policy], backup[policy], data.time_of_step)
        self.tail = fits.tail

        self.statistics = []
        self.diagnostics = []
        for policy, warnings in enumerate(self.fit.warnings[:-1]):
            weights, residual = self._corrections(policy)
            self.statistics.append(weights.wdr(self.v[policy], residual))
            ratios = np.exp(self.log_prob[policy] - self.logged)
            checked = diagnostics.of_steps(weights.final, ratios, data.episode_lengths, inputs.cluster)
            # True weights that reach every episode's end correct whatever the Q-network gets wrong.
            rests_on_q = known is None or self.tail > _NEGLIGIBLE_TAIL or checked.warnings
            self.diagnostics.append(
                checked.with_warnings(*warnings, *self._forgetting(policy)) if rests_on_q else checked
            )
        self.statistics.append(Statistic(fits.logged_returns(fitted)))
        self.influence = Influence.of(self.statistics, inputs.cluster)

    def _corrections(self, policy: int) -> tuple[unpadded.Weights, np.ndarray]:
        weights = unpadded.Weights(self.log_prob[policy] - self.logged, self.inputs.data)
        return weights, self.fits.corrections(self.fitted, policy, self.q[policy], self.v[policy])

    def _forgetting(self, policy: int) -> list[str]:
        if self.inputs.remembers[policy] and self.tail > _NOTABLE_TAIL:
            return ["it acts from a memory, which the Q-network that continues cut-off episodes does not see"]
        return []

    def spread(self, sums: np.ndarray) -> Spread:
        """Adds a jackknife of Q's noise past the episodes' ends, where no weight corrects it, to the sampling error."""
        folds = self.inputs.fits
        of_model = covariance_of(self.tail * weighed(sums, self.fit.value)) * (folds - 1) ** 2 / folds
        return widened(sampling_spread(self.influence, sums), of_model, folds - 1)

    def resampled(self, policy: int, less: int | None) -> intervals.Estimate:
        statistic = self.statistics[policy] if less is None else self.statistics[policy] - self.statistics[less]
        inputs = self.inputs
        return intervals.bootstrap(statistic, inputs.confidence, seed=inputs.seed, cluster=inputs.cluster)

    def balance(self, policy: int) -> balance.Balance:
        """Tests whether each step's own importance ratio averages 1 in every state."""
        context = as_bandit.context_of(self.inputs.data)
        return balance.check(np.exp(self.log_prob[policy] - self.logged), context, self._cluster_of_step())

    def sensitivity(self, policy: int, baseline: int, critical_value: float) -> sensitivity.Sensitivity:
        """Finds the sensitivity to a confounder drawn afresh at each step: exact for one step, first-order for more."""
        data = self.inputs.data
        episode = data.episode_of_step
        steps_per_episode = len(episode) / len(data.episode_ends)
        parts = [(1, *self._corrections(policy))] + ([] if baseline < 0 else [(-1, *self._corrections(baseline))])
        net_weight = sum(sign * weights.of_step for sign, weights, _ in parts)
        residual = np.where(net_weight < 0, -parts[-1][2], parts[0][2])
        movable = steps_per_episode * np.abs(net_weight)
        if isinstance(data.action_space, Discrete):
            movable *= 1 - np.exp(self.logged)
        gain, shares = intervals.linearized(self.statistics[policy] - self.statistics[baseline])
        terms = gain + len(episode) * (shares / data.episode_lengths)[episode]
        return sensitivity.analyze(terms, movable, residual, critical_value, self._cluster_of_step())

    def _cluster_of_step(self) -> np.ndarray:
        episode = self.inputs.data.episode_of_step
        return episode if self.inputs.cluster is None else self.inputs.cluster[episode]


def _shrunk(q: np.ndarray, v: np.ndarray, backup: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q and V, pulled towards each step's mean by as much as the held-out backups disagree with them.

    A network that has learned the noise of a small log would add that noise to the estimate.
    """
    mean = (np.bincount(time, q) / np.bincount(time))[time]
    excess = q - mean
    slope = np.clip(excess @ backup / (excess @ excess or 1), 0, 1)
    return mean + slope * excess, mean + slope * (v - mean)
