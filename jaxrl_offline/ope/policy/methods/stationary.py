"""Ranking by stationary ratios: alone (DICE), or correcting a Q-function (double reinforcement learning)."""

import numpy as np

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import diagnostics, fqe
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope.policy import ratios
from jaxrl_offline.ope.policy.methods import support
from jaxrl_offline.ope.policy.methods.fits import Fits, FittedQ
from jaxrl_offline.ope.policy.methods.interface import Estimates, covariance_of, sampling_spread, weighed, widened

_MAX_IMBALANCE = 0.25  # of the standard deviation of the logged returns


def drl(fits: Fits) -> Estimates:
    found = _DoubleRl(fits)
    note = (
        "Estimator: doubly robust with stationary ratios. They and Q are cross-fitted, and the value is right if "
        "either is. Intervals do not cover the bias that is left where both are wrong."
    )
    notes = [note, *filter(None, [fits.sized.note])]
    other_estimates = {"fqe": found.fitted.fit.value.mean(axis=1), "dice": found.by_ratios.mean(axis=1)}
    return Estimates(
        "drl", found.influence.value, found.spread, found.diagnostics(), notes, other_estimates=other_estimates
    )


def dice(fits: Fits) -> Estimates:
    """Estimates by DICE. Its first-order error is that of DRL (Kallus and Uehara 2022), so any gap is bias."""
    found = _DoubleRl(fits)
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
    other_estimates = {"fqe": found.fitted.fit.value.mean(axis=1), "drl": found.influence.value}
    return Estimates("dice", value, spread, checked, [note], other_estimates=other_estimates)


class _DoubleRl:
    def __init__(self, fits: Fits) -> None:
        self.inputs = inputs = fits.inputs
        data = inputs.data
        if fqe.steps_beyond_the_log(data, inputs.horizon):
            raise InputError(
                f"{data.source}: no episode reaches --horizon, so ratios cannot weight the later steps. "
                "Use --estimator fqe or model"
            )
        self.fitted: FittedQ = fits.cross_fit(fits.sized.config)
        count = len(inputs.targets.here) * inputs.fits
        with progress_bar(
            "Ratios", 0, count, inputs.progress and not ratios.is_table(data, inputs.horizon), "fits"
        ) as done:
            how = inputs.config, inputs.variant, inputs.seed, inputs.horizon
            by_member = ratios.fit(data, inputs.targets, fits.in_member, *how, done)

        episode = data.episode_of_step
        discount = inputs.config.discount
        stopping = 1 - discount * ~fits.rows.terminal
        own = by_member * fits.in_member[:, episode]
        with np.errstate(divide="ignore", invalid="ignore"):
            total = own @ stopping.astype(np.float32)
            self.by_ratios = (own @ fits.rows.reward / total).astype(np.float64)
            """DICE's value, (policies, members), each from the episodes that it was fitted on."""
            self.ratio = (by_member / total[..., None])[:, fits.fold[episode], np.arange(len(episode))]
        corrections = np.add.reduceat(self.ratio * fits.residuals(self.fitted), data.episode_starts, axis=1)
        masses = np.add.reduceat(self.ratio * stopping, data.episode_starts, axis=1)
        # This is `duality.drl`, from sums over episodes that are not padded.
        statistics = (
            Statistic(start) + Statistic((correction, mass), lambda means: means[0] / means[1])
            for start, correction, mass in zip(self.fitted.v[:, data.episode_starts], corrections, masses, strict=True)
        )
        self.influence = Influence.of(statistics, inputs.cluster)

    def spread(self, sums: np.ndarray) -> Spread:
        """Adds the Q-networks' fitting noise to the sampling error, since imperfect ratios do not remove all of it."""
        fits = self.inputs.fits
        of_fitting = covariance_of(weighed(sums, self.fitted.fit.value)) / fits
        return widened(sampling_spread(self.influence, sums), of_fitting, fits - 1)

    def diagnostics(self) -> list[diagnostics.Diagnostics]:
        checked = support.of_q(self.inputs, self.fitted.fit.warnings)
        return [diagnostics.with_ratios(own, ratio) for own, ratio in zip(checked, self.ratio, strict=False)]
