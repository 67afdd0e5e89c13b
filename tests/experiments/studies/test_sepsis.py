"""Weighted DR beats per-decision importance sampling on ICU-Sepsis."""

import pytest


@pytest.mark.slow
def test_weighted_dr_beats_pdis_on_sepsis(reproduce):
    [[clinicians, improved]] = reproduce("sepsis", "--episodes", 3000, "--repeats", 5, "--mixtures", 0, 0.4)
    assert clinicians["exact value"] == pytest.approx(0.78184, abs=1e-5)
    assert improved["wdr"] < improved["pdis"]
