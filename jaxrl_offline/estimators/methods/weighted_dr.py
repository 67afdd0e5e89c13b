"""Ranking by weighted doubly robust estimates, with Q cross-fitted."""

import numpy as np

from jaxrl_offline.data import Discrete
from jaxrl_offline.data.context import Context
from jaxrl_offline.estimators import balance, behavior, diagnostics, fqe, intervals, models, sensitivity, sequential
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.estimators.methods.interface import Findings, Question, covariance_of, weighed
from jaxrl_offline.float64 import float64

_NEGLIGIBLE_TAIL = 0.01
_NOTABLE_TAIL = 0.25


def estimate(question: Question) -> Findings:
    found = _Estimates(question)
    notes = [
        "Estimator: weighted doubly robust, with Q cross-fitted. Intervals resample whole episodes or clusters. They "
        "do not cover the Q-network's bias, on which the estimate leans wherever few episodes carry the weight."
    ]
    if found.tail > _NOTABLE_TAIL:
        notes.append(
            f"About {found.tail:.0%} of each value lies past the end of the logged episodes, and comes from the "
            "Q-network alone. If the episodes really end there, pass --horizon."
        )
    estimated = question.data.behavior_log_prob is None
    if estimated:
        notes.append(
            "The propensities are estimated, by a cross-fitted network. The result holds only if the observations "
            "are all that the logging policy acted on."
        )
    return Findings(
        value=found.influence.value,
        spread=found.spread,
        diagnostics=found.diagnostics,
        notes=notes,
        resampled=found.resampled,
        balance=found.balance,
        sensitivity=found.sensitivity if estimated else None,
    )


class _Estimates:
    def __init__(self, question: Question) -> None:
        assert question.log_prob is not None
        self.question = question
        data = question.data
        discount = question.config.discount
        fold = models.assign_folds(len(data.episode_ends), question.seed, question.fits, question.cluster)
        in_member = fold != np.arange(question.fits)[:, None]
        self.fit = fqe.fit(data, question.targets, in_member, question.config, question.seed, question.horizon)
        self.q, self.v, following = self.fit.predict(fold[data.episode_of_step])
        known = data.behavior_log_prob
        self.logged = behavior.cross_fit_log_probs(data, fold, question.seed) if known is None else known
        self.log_prob = [*question.log_prob, self.logged]

        # What would have followed a cut-off episode comes from the model, so that all values have one horizon.
        lengths = data.episode_lengths
        is_cut = ~data.steps.terminal[data.episode_ends - 1] & (lengths != question.horizon)
        cut = data.episode_ends[is_cut] - 1
        self.reward = np.tile(data.steps.reward.astype(np.float64), (len(self.q), 1))
        continued = self.reward[:, cut] + discount * following[:, cut]
        self.reward[:, cut] = np.where(data.usable[cut], continued, self.q[:, cut])
        goes_on = np.ones(len(data.usable), bool)
        goes_on[data.episode_ends - 1] = False
        backup = self.reward + discount * goes_on * following
        for policy in range(len(backup)):
            self.q[policy], self.v[policy] = _shrunk(self.q[policy], self.v[policy], backup[policy], data.time_of_step)
        self.tail = float(np.mean(is_cut * _share_after(lengths, discount, question.horizon)))

        self.statistics = []
        self.diagnostics = []
        with float64():
            for policy, warnings in enumerate(self.fit.warnings[:-1]):
                log = self._log(policy)
                self.statistics.append(sequential.wdr_or_model.statistic(log, discount))
                checked = diagnostics.of_episodes(log, question.cluster)
                # True weights that reach every episode's end correct whatever the Q-network gets wrong.
                rests_on_q = known is None or self.tail > _NEGLIGIBLE_TAIL or checked.warnings
                self.diagnostics.append(
                    checked.with_warnings(*warnings, *self._forgetting(policy)) if rests_on_q else checked
                )
            self.statistics.append(sequential.on_policy.statistic(self._log(-1), discount))
        self.influence = Influence.of(self.statistics, question.cluster)

    def _log(self, policy: int) -> sequential.DensityLog:
        data = self.question.data
        lengths = data.episode_lengths
        padded = np.minimum(data.episode_starts[:, None] + np.arange(lengths.max()), len(self.logged) - 1)
        fields = self.reward[policy], self.logged, self.log_prob[policy], self.q[policy], self.v[policy]
        return sequential.DensityLog._make([*(x[padded] for x in fields), lengths])

    def _forgetting(self, policy: int) -> list[str]:
        if self.question.remembers[policy] and self.tail > _NOTABLE_TAIL:
            return ["it acts from a memory, which the Q-network that continues cut-off episodes does not see"]
        return []

    def spread(self, sums: np.ndarray) -> Spread:
        """No weight corrects the model past the episodes' ends, so its noise there is added, by a jackknife."""
        found = Influence(weighed(sums, self.influence.value), sums @ self.influence.shares).spread()
        folds = self.question.fits
        of_model = covariance_of(self.tail * weighed(sums, self.fit.value)) * (folds - 1) ** 2 / folds
        covariance = found.covariance + of_model
        # The degrees of freedom of Satterthwaite 1946.
        share = np.nan_to_num(np.trace(of_model) / (np.trace(covariance) or 1))
        freedom = 1 / (share**2 / (folds - 1) + (1 - share) ** 2 / (found.units - 1))
        return found._replace(covariance=covariance, units=min(found.units, round(freedom) + 1))

    def resampled(self, policy: int, less: int | None) -> intervals.Estimate:
        statistic = self.statistics[policy] if less is None else self.statistics[policy] - self.statistics[less]
        question = self.question
        return intervals.bootstrap(statistic, question.confidence, seed=question.seed, cluster=question.cluster)

    def balance(self, policy: int) -> balance.Balance:
        """Each step's own ratio should average 1 in every state."""
        data = self.question.data
        observation = data.steps.observation
        context = Context(len(observation), {f"observation[{i}]": x for i, x in enumerate(observation.T)})
        if data.states:
            context = Context(len(observation), categories={"the state": observation[:, 0].astype(int)})
        return balance.check(np.exp(self.log_prob[policy] - self.logged), context, self._cluster_of_step())

    def sensitivity(self, policy: int, critical_value: float) -> sensitivity.Sensitivity:
        """To a confounder that is drawn afresh at each step. It is exact for one step, and of first order for more."""
        data = self.question.data
        episode = data.episode_of_step
        steps_per_episode = len(episode) / len(data.episode_ends)
        with float64():
            weight, residual = map(np.asarray, sequential.corrections(self._log(policy), self.question.config.discount))
        at_step = episode, data.time_of_step
        movable = steps_per_episode * weight[at_step]
        if isinstance(data.action_space, Discrete):
            movable *= 1 - np.exp(self.logged)
        gain, shares = intervals.linearized(self.statistics[policy] - self.statistics[-1])
        terms = gain + len(episode) * (shares / data.episode_lengths)[episode]
        return sensitivity.analyze(terms, movable, residual[at_step], critical_value, self._cluster_of_step())

    def _cluster_of_step(self) -> np.ndarray:
        episode = self.question.data.episode_of_step
        return episode if self.question.cluster is None else self.question.cluster[episode]


def _shrunk(q: np.ndarray, v: np.ndarray, backup: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q and V, pulled towards each step's mean by as much as the held-out backups disagree with them.

    A network that has learned the noise of a small log would add that noise to the estimate.
    """
    mean = (np.bincount(time, q) / np.bincount(time))[time]
    excess = q - mean
    slope = np.clip(excess @ backup / (excess @ excess or 1), 0, 1)
    return mean + slope * excess, mean + slope * (v - mean)


def _share_after(steps: np.ndarray, discount: float, horizon: int | None) -> np.ndarray:
    """The share of all the discounts up to the horizon that falls after so many steps."""
    if horizon is None:
        return discount**steps
    if discount == 1:
        return 1 - steps / horizon
    return (discount**steps - discount**horizon) / (1 - discount**horizon)
