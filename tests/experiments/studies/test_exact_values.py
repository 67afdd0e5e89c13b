"""Every estimator comes close to an exact value."""

import pytest


@pytest.mark.slow
def test_every_estimator_is_close_to_the_exact_value(reproduce):
    [rows] = reproduce("exact-values", "--worlds", "ending", "--logs", 1, "--steps", 1000)
    for row in rows:
        assert row["held"] == 1 and row["half width"] < row["exact value"] - row["logging policy"]
