"""`judge_policies` is all of `ope policy`."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo
from jaxrl_offline.io.tables.steps import read
from jaxrl_offline.runs import legacy


def test_it_gives_the_commands_answer_and_reads_each_file_once(cli, tmp_path):
    rng = np.random.default_rng(0)
    user = np.arange(900) // 3
    log = pd.DataFrame({"episode": range(900), "user_id": user, "obs_0": rng.normal(size=900), "propensity": 0.5})
    log = log.assign(action=rng.integers(2, size=900), terminal=1, rule=1)
    log["reward"] = log.action + 2 * rng.normal(size=300)[user]
    log.to_csv(tmp_path / "log.csv", index=False)
    jo.train("bc", tmp_path / "log.csv", tmp_path / "run", hidden=(2,), steps=1, holdout=0.5)

    with (
        mock.patch.object(legacy, "migrated", wraps=legacy.migrated) as parsed,
        mock.patch.object(read, "read_with_rules", wraps=read.read_with_rules) as tables,
    ):
        ranking = jo.ope.judge_policies(tmp_path / "run", candidates="rule", steps=50, estimator="wdr")
    assert (parsed.call_count, tables.call_count) == (1, 1)
    assert any("--cluster user_id" in note for note in ranking.notes)

    printed = cli.json("ope", "policy", tmp_path / "run", "--candidates", "rule", "--steps", 50, "--estimator", "wdr")
    assert [(x["path"], x["value"]) for x in printed["ranking"]] == [
        (x.name, x.estimate.value) for x in ranking.policies
    ]
    assert printed["verdict"] == ranking.verdict.outcome and Path(ranking.source).name == "log.csv"


def test_a_misspelled_or_impossible_keyword_is_named():
    with pytest.raises(jo.InputError, match="Did you mean horizon"):
        jo.ope.judge_policies(horizn=3)
    with pytest.raises(jo.InputError, match="--discount"):
        jo.ope.judge_policies(discount=1.5)
