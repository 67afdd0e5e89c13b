"""A cut-off that depends on two columns, beyond which an action is never logged."""

import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo


@pytest.fixture
def patients():
    """The drug adds 1, but is withheld from the 4% with the highest sum of age and pressure, whom it would harm."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"obs_age": rng.uniform(18, 90, 3000), "obs_pressure": rng.normal(130, 15, 3000)})
    risk = table.obs_age / 90 + table.obs_pressure / 130
    table["withheld"] = risk > risk.quantile(0.96)
    table["action"] = np.where((rng.random(3000) < 0.5) & ~table.withheld, "drug", "none")
    return table.assign(reward=(table.action == "drug") + rng.normal(size=3000), always="drug")


def test_a_rule_that_crosses_it_is_untrusted(patients):
    verdict = jo.ope.judge_policies(data=patients[:1200], candidates="always", bandit=True).verdict
    assert verdict.outcome == "untrusted" and "with high obs_age and high obs_pressure" in verdict.causes[0]


@pytest.mark.parametrize("agent", ["tree", "drlearner"])
@pytest.mark.slow_except("tree")
def test_a_learned_rule_keeps_to_its_side(patients, agent, tmp_path):
    [run] = jo.train(agent, patients, tmp_path)
    gets_drug = jo.load_policy(run.path).predict(patients[["obs_age", "obs_pressure"]]).action == "drug"
    assert gets_drug[patients.withheld].mean() < 0.15 and gets_drug[~patients.withheld].mean() > 0.8
