"""A quick run of reproduce false-gains, whose bounds leave room for the luck of so few logs."""

import numpy as np
import pytest

from jaxrl_offline.experiments.studies.false_gains import one_step


def tables(cli, tmp_path, logs, *worlds):
    return cli.json("reproduce", "false-gains", "--logs", logs, "--worlds", *worlds, "--out", tmp_path)[
        "tables"
    ].values()


def mean(rows, name):
    return np.mean([row[name] for row in rows if row.get(name) is not None])


@pytest.mark.slow
def test_one_step_worlds(cli, tmp_path):
    verdicts, coverage = tables(cli, tmp_path, 4, *one_step.WORLDS)
    assert mean(verdicts, "false better") <= 0.1 and max(row["false better"] for row in verdicts) <= 0.5
    assert mean(verdicts, "twin found") >= 0.8 * mean(verdicts, "oracle found") > 0.4
    assert min(mean(coverage, name) for name in ("gain", "dr", "switch_dr", "dr_shrinkage", "logging")) >= 0.85


@pytest.mark.slow
def test_worlds_of_episodes_and_trained_policies(cli, tmp_path):
    verdicts, _ = tables(cli, tmp_path, 1, "training-log", "held-out", "six-visits")
    assert [(row["twin found"], row["untrusted"]) for row in verdicts] == [(0, 1), (1, 0), (1, 0)]
    # A single log can mislead anyone, but it must not mislead us where the oracle sees through it.
    assert all(row["false better"] <= row["oracle's false better"] for row in verdicts)


@pytest.mark.slow
def test_a_learned_model_claims_no_false_gain(cli, tmp_path):
    [verdict], [coverage] = tables(cli, tmp_path, 3, "valve")
    assert (verdict["false better"], verdict["untrusted"]) == (0, 0)
    # Three logs and their twins show only gross undercoverage: 95% intervals miss two or more of six 3% of the time.
    assert min(coverage["gain"], coverage["model"]) > 4.5 / 6


@pytest.mark.slow
def test_training_rows_give_no_gain_by_the_routes_that_change_the_data(cli, tmp_path):
    verdicts, _ = tables(cli, tmp_path, 1, "copies", "people", "warm-start")
    assert [(row["twin found"], row["untrusted"]) for row in verdicts] == [(1, 0), (1, 0), (0, 1)]
    assert all(row["false better"] <= row["oracle's false better"] for row in verdicts)
