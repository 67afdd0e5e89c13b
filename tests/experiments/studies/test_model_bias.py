"""MOPO needs its penalty to avoid exploiting its model."""

import pytest


@pytest.mark.slow
def test_mopo_exploits_its_model_unless_it_is_penalised_where_the_members_disagree(reproduce):
    (free, penalised), warnings = reproduce("model-bias", "--seeds", 0, "--steps", 1500)
    assert free["believed value"] > 0 > free["real value"] and free["push"] > 0.4
    assert penalised["real value"] > 2 and penalised["believed value"] < penalised["real value"]
    assert warnings[-1]["disagreement"] > 5 * warnings[0]["disagreement"]
