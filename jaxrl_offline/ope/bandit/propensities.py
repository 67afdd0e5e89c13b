"""The logging policy's propensities, estimated so that weighting by them balances the context."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, sparse

from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.ope import balance

_REPAIR_P = 0.02
_TERMS_PER_REPAIR = 4
_ACTIONS_CHECKED = 4
_MIN_EXPECTED_ROWS = 2.5
_RAKING_SWEEPS = 10
_MAX_BANDS = 20
_ROWS_PER_BAND = 100
_GRID = 1024


@dataclasses.dataclass(frozen=True)
class Propensities:
    propensity: np.ndarray
    """The probability of each logged action, or its density."""
    kind: str
    context: Context
    """The context with the terms that were added, which a reward model should have too."""
    added: tuple[str, ...]
    probs: np.ndarray | None
    """The model's probability of each action that was logged, (rows, those actions), unless they are continuous."""


class _Fit(NamedTuple):
    kind: str
    propensity: np.ndarray
    surprise: np.ndarray
    """The residuals of the action, (rows, sets), which no function of the context should predict."""
    probs: np.ndarray | None = None


def estimate(
    context: Any,
    action: np.ndarray,
    fold: np.ndarray,
    model: Any = "auto",
    cluster: Any = None,
    seed: int = 0,
    continuous: bool = False,
) -> Propensities:
    """Cross-fitted probabilities of the logged actions, or their densities if they are `continuous`.

    Trees find an interaction, or an id that is written as a number, only in part. So with the "auto" model, terms that
    predict the action beyond the linear model join the context first, and then any that the trees leave, as Imbens and
    Rubin 2015 advise.
    """
    given = Context.of(context, len(action))
    fit = _densities if continuous else _probabilities
    if model != "auto":
        found = fit(given, action, fold, model, seed)
        return Propensities(found.propensity, found.kind, given, (), found.probs)

    context = given
    added: dict[str, np.ndarray] = {}
    for kind in "linear", "auto":
        found = fit(context, action, fold, kind, seed)
        missed = _missed_terms(found.surprise, given, cluster, added)
        added |= missed
        numbers = {name: values for name, values in added.items() if values.dtype.kind == "f"}
        context = given | Context(given.rows, numbers, {name: added[name] for name in added if name not in numbers})
    if missed:
        found = fit(context, action, fold, "auto", seed)
    return Propensities(found.propensity, found.kind, context, tuple(added), found.probs)


def _missed_terms(surprise: np.ndarray, given: Context, cluster: Any, added: Collection[str]) -> dict[str, np.ndarray]:
    present = {*added, *given.numbers, *(f"the levels of {name}" for name in given.categories)}
    worst = balance.check(surprise, given, cluster, expected=0.0).worst
    missed = [x.term for x in worst if x.p_value < _REPAIR_P and x.term not in present][:_TERMS_PER_REPAIR]
    return {name: values for name, values in balance.terms_of(given) if name in missed} if missed else {}


def _probabilities(context: Context, action: np.ndarray, fold: np.ndarray, model: Any, seed: int) -> _Fit:
    logged, label = np.unique(action, return_inverse=True)
    fitted = cross_fitting.probabilities(context, label, len(logged), fold, model, seed)
    probs = fitted.predict()
    propensity = probs[np.arange(len(label)), label].clip(1 / len(label), 1)
    if isinstance(model, str):
        propensity = raked(propensity, label, probs, context, calibrate=model == "auto")
    # The last action's surprise is that of the others together.
    commonest = np.argsort(-np.bincount(label), kind="stable")[: max(len(logged) - 1, 1)][:_ACTIONS_CHECKED]
    return _Fit(fitted.kind, propensity, (label[:, None] == commonest) - probs[:, commonest], probs)


def raked(
    propensity: np.ndarray, action: np.ndarray, probs: np.ndarray, context: Context, calibrate: bool = False
) -> np.ndarray:
    """Scales the odds until, in each level of a category, each action's weights add up to the level's rows.

    A penalty pulls the levels of every model together, and over hundreds of small levels that adds up to a bias.
    Raking (Deming and Stephan 1940) removes it, in the levels that are large enough to show the action. Trees that stop
    early are too timid in the same way, so `calibrate` also rakes bands of each action's own probability.
    """
    rows, actions = probs.shape
    margins = [_bands(action, probs)] if calibrate else []
    for level in context.categories.values():
        size = np.bincount(level)
        expected = sparse.csr_array((np.ones(rows), (level, np.arange(rows)))) @ probs
        cell = level * actions + action
        others = size[level] - np.bincount(cell)[cell]
        margins.append((cell, others, expected[level, action] >= _MIN_EXPECTED_ROWS))

    odds = np.maximum(1 / propensity - 1, 1e-9)
    for _ in range(_RAKING_SWEEPS if len(margins) > 1 else 1):
        for cell, others, large in margins:
            odds = np.where(large, odds * others / np.bincount(cell, odds)[cell], odds).clip(1e-9)
    return 1 / (1 + odds)


def _bands(action: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's cell of action and band, the band's rows that took another action, and whether to rake the cell."""
    cell = np.zeros(len(action), int)
    others = np.zeros(len(action))
    large = np.zeros(len(action), bool)
    for taken, chance in enumerate(probs.T):
        own = action == taken
        # Each band holds an equal share of the action's rows, or of the others' if those are fewer.
        rarer = own if own.mean() <= 0.5 else ~own
        bands = min(_MAX_BANDS, rarer.sum() // _ROWS_PER_BAND)
        if bands > 1:
            band = np.searchsorted(np.quantile(chance[rarer], np.arange(1, bands) / bands), chance)
            others[own] = np.bincount(band[~own], minlength=bands)[band[own]]
            large[own] = np.bincount(band, chance)[band[own]] >= _MIN_EXPECTED_ROWS
            cell[own] = band[own]
        cell[own] += taken * _MAX_BANDS
    return cell, others, large


def _densities(context: Context, action: np.ndarray, fold: np.ndarray, model: Any, seed: int) -> _Fit:
    """Models the action by a mean and a scale that depend on the context, and a kernel density of the noise."""
    mean = cross_fitting.regression(context, action, fold, model=model, seed=seed)
    error = action - mean.predict()
    spread = cross_fitting.regression(context, np.abs(error), fold, model=model, seed=seed).predict()
    spread = np.maximum(spread, np.abs(error).mean() / 5 + 1e-12)
    noise = error / spread

    counts, edges = np.histogram(noise, _GRID, density=True)
    width = 0.5 * noise.std() * len(noise) ** -0.2 / (edges[1] - edges[0])
    shape = ndimage.gaussian_filter1d(counts, max(width, 1), mode="reflect")
    density = np.interp(noise, (edges[1:] + edges[:-1]) / 2, shape) / spread
    return _Fit(mean.kind, density, np.column_stack([noise, np.abs(noise)]))
