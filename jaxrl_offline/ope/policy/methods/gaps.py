"""Notes and warnings where two estimators disagree about a policy."""

import dataclasses

import numpy as np

from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates

_NOTABLE_GAP = 0.25  # of the standard deviation of the logged returns


def noted(found: Estimates, fits: Fits) -> Estimates:
    """Notes where another estimator disagrees. As it has the weaker evidence, that does not void the verdict."""
    notes = list(found.notes)
    names = list(fits.inputs.policies)
    for rival, values in found.other_estimates.items():
        if apart := [names[policy] for policy in _far_outside(values, found, fits)]:
            notes.append(f"Warning: {rival} disagrees about {', '.join(apart)}. The log favours the one chosen.")
    return dataclasses.replace(found, notes=notes)


def model_against_fqe(by_model: Estimates, by_fqe: np.ndarray, fits: Fits) -> Estimates:
    """Warns where FQE and the model disagree. They share their rows, so those rows do not settle such a value.

    A policy that was trained to climb a Q-function can fool all of a model's members alike, and this is its sign.
    """
    assert by_model.out_of_support is not None
    checked = list(by_model.diagnostics)
    out_of_support = by_model.out_of_support.copy()
    for policy in _far_outside(by_fqe, by_model, fits):
        if not fits.inputs.remembers[policy]:
            warning = f"the estimators disagree: FQE says {fits.sign * by_fqe[policy]:.4g}"
            checked[policy] = checked[policy].with_warnings(warning)
            out_of_support[policy] = True
    return dataclasses.replace(
        by_model, diagnostics=checked, out_of_support=out_of_support, other_estimates={"fqe": by_fqe}
    )


def fqe_against_model(by_fqe: Estimates, by_model: Estimates, fits: Fits) -> Estimates:
    """Warns of each value that the model contradicts, since the evidence does not rule the model out."""
    assert by_model.out_of_support is not None
    checked = list(by_fqe.diagnostics)
    for policy, own in enumerate(checked):
        ours, theirs = (x.interval(policy, None, fits.inputs.confidence, quick=True) for x in (by_fqe, by_model))
        apart = ours.low > theirs.high or ours.high < theirs.low
        if by_model.out_of_support[policy]:
            checked[policy] = own.with_warnings("its rollouts in a learned model leave the data")
        elif apart and abs(ours.value - theirs.value) > _NOTABLE_GAP * fits.scale:
            warning = f"the estimators disagree: the model says {fits.sign * theirs.value:.4g}"
            checked[policy] = own.with_warnings(warning)
    return dataclasses.replace(
        by_fqe, diagnostics=checked, out_of_support=by_model.out_of_support, other_estimates={"model": by_model.value}
    )


def _far_outside(values: np.ndarray, found: Estimates, fits: Fits) -> list[int]:
    """Lists the candidates whose intervals miss these values by a notable gap."""
    margin = _NOTABLE_GAP * fits.scale
    count = len(fits.inputs.policies)
    intervals = (found.interval(policy, None, fits.inputs.confidence, quick=True) for policy in range(count))
    return [i for i, own in enumerate(intervals) if not own.low - margin <= values[i] <= own.high + margin]
