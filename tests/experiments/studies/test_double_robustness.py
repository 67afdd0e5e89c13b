"""DR is biased only when both of its models are wrong."""

import pytest


def test_dr_is_biased_only_when_both_models_are_wrong(reproduce):
    _, (*right, wrong) = reproduce("double-robustness", "--repeats", 5000)
    assert all(abs(cell["dr bias"]) <= 3 * cell["dr standard error"] + 1e-6 for cell in right)
    assert wrong["dr predicted bias"] == pytest.approx((15 * (1 / 0.85 - 1) * 5 + 5 * (0.4 / 0.85 - 1) * 30) / 20)
    assert wrong["dr bias"] == pytest.approx(wrong["dr predicted bias"], abs=3 * wrong["dr standard error"])
