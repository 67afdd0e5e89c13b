"""Ranking by stationary ratios: alone (DICE), or correcting a Q-function (double reinforcement learning)."""

import numpy as np

from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import diagnostics, fqe, ratios
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.estimators.methods import support
from jaxrl_offline.estimators.methods.fits import Fits, FittedQ
from jaxrl_offline.estimators.methods.interface import Findings, covariance_of, sampling_spread, weighed, widened
from jaxrl_offline.estimators.rows import Rows
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.progress import progress_bar

_MAX_IMBALANCE = 0.25  # of the deviation of the logged returns


def drl(fits: Fits) -> Findings:
    found = _Estimates(fits)
    note = (
        "Estimator: doubly robust with stationary ratios. They and Q are cross-fitted, and the value is right if "
        "either is. Intervals do not cover the bias that is left where both are wrong."
    )
    notes = [note, *filter(None, [fits.sized.note])]
    beside = {"fqe": found.fitted.fit.value.mean(axis=1), "dice": found.by_ratios.mean(axis=1)}
    return Findings("drl", found.influence.value, found.spread, found.diagnostics(), notes, beside=beside)


def dice(fits: Fits) -> Findings:
    """To first order it has the error of the doubly robust estimate (Kallus and Uehara 2022), and any gap is bias."""
    found = _Estimates(fits)
    value = found.by_ratios.mean(axis=1)
    gap = value - found.influence.value

    def spread(sums: np.ndarray) -> Spread:
        sampling = found.spread(sums)._replace(value=weighed(sums, value))
        return widened(sampling, np.diag(weighed(sums, gap) ** 2 / 4), np.inf)

    checked = found.diagnostics()
    for policy, own in enumerate(checked):
        if not abs(gap[policy]) < _MAX_IMBALANCE * fits.scale:
            warning = f"its ratios do not balance the log: a Q-function moves its value by {-gap[policy]:.3g}"
            checked[policy] = own.with_warnings(warning)
    note = (
        "Estimator: DICE, the rewards under stationary ratios. Intervals are those of the doubly robust estimate, "
        "widened by the gap between the two."
    )
    beside = {"fqe": found.fitted.fit.value.mean(axis=1), "drl": found.influence.value}
    return Findings("dice", value, spread, checked, [note], beside=beside)


class _Estimates:
    def __init__(self, fits: Fits) -> None:
        self.question = question = fits.question
        data = question.data
        if fqe.steps_beyond_the_log(data, question.horizon):
            raise InputError(
                f"{data.source}: no episode reaches --horizon, so no ratio can. Use --estimator fqe or model"
            )
        self.rows = Rows.of(data).ending_at(question.horizon)
        self.fitted: FittedQ = fits.cross_fit(fits.sized.config)
        count = len(question.targets.here) * question.fits
        with progress_bar(
            "Ratios", 0, count, question.progress and not ratios.is_table(data, question.horizon), "fits"
        ) as done:
            how = question.config, question.variant, question.seed, question.horizon
            by_member = ratios.fit(data, question.targets, fits.in_member, *how, done)

        episode = data.episode_of_step
        discount = question.config.discount
        stopping = 1 - discount * ~self.rows.terminal
        own = by_member * fits.in_member[:, episode]
        with np.errstate(divide="ignore", invalid="ignore"):
            total = own @ stopping.astype(np.float32)
            self.by_ratios = (own @ self.rows.reward / total).astype(np.float64)
            """DICE's value, (policies, members), each from the episodes that it was fitted on."""
            self.ratio = (by_member / total[..., None])[:, fits.fold[episode], np.arange(len(episode))]
        corrections = np.add.reduceat(self.ratio * fits.residuals(self.fitted), data.episode_starts, axis=1)
        masses = np.add.reduceat(self.ratio * stopping, data.episode_starts, axis=1)
        # This is `duality.drl`, from sums over episodes that are not padded.
        statistics = (
            Statistic(start) + Statistic((correction, mass), lambda means: means[0] / means[1])
            for start, correction, mass in zip(self.fitted.v[:, data.episode_starts], corrections, masses, strict=True)
        )
        self.influence = Influence.of(statistics, question.cluster)

    def spread(self, sums: np.ndarray) -> Spread:
        """Imperfect ratios leave some of the Q-networks' own luck in."""
        fits = self.question.fits
        of_fitting = covariance_of(weighed(sums, self.fitted.fit.value)) / fits
        return widened(sampling_spread(self.influence, sums), of_fitting, fits - 1)

    def diagnostics(self) -> list[diagnostics.Diagnostics]:
        checked = support.of_q(self.question, self.fitted.fit.warnings)
        return [diagnostics.with_ratios(own, ratio) for own, ratio in zip(checked, self.ratio, strict=False)]
