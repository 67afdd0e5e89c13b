"""Ranking by fitted Q evaluation."""

import numpy as np

from jaxrl_offline.estimators import clusters
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.ope.policy import fqe_influence
from jaxrl_offline.ope.policy.methods import hidden_state, support
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates, covariance_of, sampling_spread, weighed, widened


def estimate(fits: Fits) -> Estimates:
    inputs = fits.inputs
    data = inputs.data
    fitted = fits.cross_fit(fits.sized.config)
    fit = fitted.fit
    residuals = fits.residuals(fitted)
    terms = fqe_influence.row_weights(data, inputs.targets, fit, inputs.seed) * residuals
    start = fitted.v[:, data.episode_starts]
    shares = np.add.reduceat(terms, data.episode_starts, axis=1) + start / start.shape[1]
    shares -= shares.mean(axis=1, keepdims=True)
    influence = Influence(fit.value.mean(axis=1), clusters.sums(shares.T, inputs.cluster).T)
    typical = np.nanmedian(fit.value.var(axis=1, ddof=1))

    def spread(sums: np.ndarray) -> Spread:
        # A few fits say little about one policy's fitting noise, so all policies' is pooled in (Smyth 2004).
        own = covariance_of(weighed(sums, fit.value))
        of_fitting = (own + typical * sums @ sums.T) / 2 / inputs.fits
        return widened(sampling_spread(influence, sums), of_fitting, 2 * (inputs.fits - 1))

    note = (
        f"Estimator: fitted Q evaluation, the mean of {inputs.fits} fits. Intervals cover sampling error and the "
        "variation between fits. They do not cover the Q-network's bias, which grows where a policy leaves the data, "
        "or where the observations are not the whole state."
    )
    notes = [note, *filter(None, [fits.sized.note]), *fits.censoring.notes]
    found = Estimates("fqe", influence.value, spread, support.of_q(inputs, fit.warnings), notes)
    return hidden_state.checked(found, residuals[:-1], fits)
