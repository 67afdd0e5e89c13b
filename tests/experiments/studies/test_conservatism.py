"""CQL bounds the values that fitted Q iteration overestimates."""

import numpy as np


def test_cql_bounds_what_fitted_q_overestimates(reproduce):
    (fitted, c0, c1), spread = reproduce("conservatism", "--logs", 10)
    assert c0["mean error of V"] < c1["mean error of V"] < 0 < fitted["mean error of V"]
    assert c0["pairs with Q too high"] == c1["states with V too high"] == 0
    assert np.all(np.diff([row["ensemble deviation"] for row in spread]) < 0)
