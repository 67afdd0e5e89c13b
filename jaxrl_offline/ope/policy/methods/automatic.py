"""Chooses the estimator by what the log itself shows, and reports the other estimates with it."""

import dataclasses

import numpy as np

from jaxrl_offline.estimators import diagnostics
from jaxrl_offline.ope.policy.methods import direct, gaps, weighted_dr
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates


def estimate(fits: Fits) -> Estimates:
    if fits.inputs.log_prob is None:
        found, reason = direct.choose(fits)
        return found.because("auto", f"the policies have no importance weights, and {reason}")

    weighted = weighted_dr.estimate(fits)
    if np.mean([own.has_collapsed for own in weighted.diagnostics]) <= 0.5:
        reason = "the importance weights hold up, and they correct the Q-network"
        return gaps.noted(weighted, fits).because("auto", reason)
    found, reason = direct.choose(fits)
    return _with_support_of(weighted, found).because("auto", f"the importance weights collapse, and {reason}")


def _with_support_of(weighted: Estimates, found: Estimates) -> Estimates:
    """Adds weighted DR's warnings of missing support, which single-step ratios show even if the weights collapse."""
    pairs = zip(found.diagnostics, weighted.diagnostics, strict=True)
    checked = [own.with_warnings(*diagnostics.lack_of_support(theirs.unsupported_mass)) for own, theirs in pairs]
    return dataclasses.replace(found, diagnostics=checked)
