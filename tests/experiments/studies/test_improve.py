"""A quick run of reproduce improve, and the truths that its worlds rest on."""

import numpy as np
import pytest

from jaxrl_offline.experiments.studies.improve import WORLDS


@pytest.mark.parametrize(
    ("name", "harmless", "harmful"),
    [
        ("contraindicated", lambda x: 2 * (x[:, 0] < 0.5), lambda x: np.full(len(x), 2)),
        ("plateau", lambda x: 0.7 * x[:, :2] + 0.49, lambda x: 0.7 * x[:, :2] + 0.6),
    ],
)
def test_a_world_with_no_gain_has_only_harm_to_offer(name, harmless, harmful):
    logged, same, worse = (WORLDS[name].value(policy).mean for policy in (None, harmless, harmful))
    assert same == pytest.approx(logged, abs=1e-6) and worse < logged - 1


@pytest.mark.slow
def test_the_study_measures_the_named_run(cli, tmp_path):
    flags = "--worlds", "offers", "--logs", 1, "--minutes", 1, "--usual-steps", 100, "--out", tmp_path
    [row] = cli.json("reproduce", "improve", *flags)["tables"]["Worlds"]
    # Knowing every customer's lifts would gain about 0.065.
    assert (row["better"], row["false better"], row["worse"]) == (1, 0, 0)
    assert 0.03 < row["named gain"] <= row["best gain"] < 0.07
