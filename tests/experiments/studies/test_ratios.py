"""Stationary ratios are doubly robust, and suit long horizons."""

import pytest


def test_ratios_are_doubly_robust_and_outlast_importance_sampling(reproduce):
    (*right, wrong), [far] = reproduce("ratios", "--logs", 20, "--horizons", 10)
    assert all(abs(cell["drl bias"]) < 3 * cell["drl standard error"] for cell in right)
    assert wrong["drl bias"] == pytest.approx(wrong["drl predicted bias"], abs=3 * wrong["drl standard error"])
    assert abs(wrong["drl bias"]) > 10 * wrong["drl standard error"]
    assert max(far["dice"], far["drl"]) < min(far["pdis"], far["snpdis"]) / 2
