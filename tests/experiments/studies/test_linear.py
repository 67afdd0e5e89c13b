"""The linear study shows where its methods agree and diverge."""

import pytest


@pytest.mark.slow
def test_linear_methods_agree_only_with_tabular_features(reproduce):
    (poor, *_, tabular), (uniform, on_policy) = reproduce("linear")
    assert tabular["residual"] == tabular["fixed point"] == 0 and poor["between them"] > 0.1
    assert (uniform["growth"], uniform["diverged"]) == (pytest.approx(1.08), True)
    assert (on_policy["growth"], on_policy["diverged"]) == (pytest.approx(0.9), False)
