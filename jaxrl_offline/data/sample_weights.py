"""Samples whose rows were kept with known chances. A row's weight is 1 over its chance (Horvitz and Thompson 1952)."""

import numpy as np


def thinned(weight: np.ndarray, heaviest: float | None = None) -> np.ndarray:
    """Marks rows to keep so that all had an equal chance. Those of at least the `heaviest` weight are always kept."""
    # A stream of its own, since a user's simulation may have kept its rows by the plain seed 0.
    draws = np.random.default_rng([0, len(weight)]).random(len(weight))
    return draws * (heaviest or weight.max()) < weight


def reweighted(terms: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Returns terms whose mean and standard error are, to first order, those of the weighted mean (Hajek 1971)."""
    if weight is None:
        return terms
    mean = np.average(terms, weights=weight)
    return mean + (terms - mean) * weight / weight.mean()
