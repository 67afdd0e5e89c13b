"""Columns of masks, in each documented form, from the file to the advice."""

import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo

LABELS = np.array(["call", "e-mail", "wait"])
FORMS = {
    "numbers": (np.arange(3), ["action_mask_0", "action_mask_1", "action_mask_2"]),
    "labels": (LABELS, ["Action Mask Call", "action_mask_e-mail", "action_mask_wait"]),
    "labels by place": (LABELS, ["action_mask_0", "action_mask_1", "action_mask_2"]),
    "doses": (np.array([5, 10, 20]), ["action_mask_5", "action_mask_10", "action_mask_20"]),
}


def log(form, rows=600):
    """The first action pays most, and is allowed in half of the rows."""
    names, columns = FORMS[form]
    rng = np.random.default_rng(0)
    legal = np.ones((rows, 3), bool)
    legal[:, 0] = rng.random(rows) < 0.5
    action = np.argmax(rng.random((rows, 3)) * legal, axis=1)
    table = {
        "obs_0": rng.normal(size=rows),
        "action": names[action],
        "reward": (action == 0) + rng.normal(0, 0.1, rows),
    }
    return pd.DataFrame(table | {"propensity": 1 / legal.sum(axis=1)} | dict(zip(columns, legal.T, strict=True))), legal


@pytest.mark.parametrize("form", FORMS)
def test_masks_are_read_in_the_order_of_the_actions(form):
    table, legal = log(form)
    for columns in table.columns, table.columns[::-1]:
        data = jo.load_dataset(table[columns])
        np.testing.assert_array_equal(data.legal, legal)
        assert data.steps.observation.shape[1] == 1


@pytest.mark.parametrize("form", ["numbers", "labels"])
def test_no_command_advises_or_credits_a_forbidden_action(cli, tmp_path, form):
    table, legal = log(form)
    best, masks = FORMS[form][0][0], FORMS[form][1]
    table.to_csv(file := tmp_path / "log.csv", index=False)
    cli("train", "cql", "--data", file, "--holdout", 0.5, "--hidden", 8, "--steps", 2000, "--out", tmp_path / "run")
    run = tmp_path / "run/seed-0"
    cli("predict", run, file, "--out", tmp_path / "advice.csv")
    advised = pd.read_csv(tmp_path / "advice.csv").recommended_action == best
    assert not advised[~legal[:, 0]].any() and advised[legal[:, 0]].mean() > 0.5
    np.testing.assert_array_equal(jo.load_policy(run)(table) == best, advised)
    [judged] = cli.json("ope", "policy", run, "--steps", 20)["ranking"]
    assert abs(judged["value"] - advised.mean()) < judged["high"] - judged["low"] < 0.2

    table.drop(columns=masks[0]).to_csv(file, index=False)
    assert "lacks masks" in cli.error("predict", run, file, "--out", tmp_path / "other.csv")
    assert "--mask" in cli.error("export", run)
    cli("export", run, "--mask")


def test_an_action_without_a_column_is_always_allowed():
    table, legal = log("labels")
    np.testing.assert_array_equal(jo.load_dataset(table.drop(columns=FORMS["labels"][1][1:])).legal, legal)


def test_a_misspelt_mask_and_a_forbidden_logged_action_are_named():
    table, legal = log("labels")
    with pytest.raises(jo.InputError, match="action_mask_cal names none of the actions"):
        jo.load_dataset(table.rename(columns={"Action Mask Call": "action_mask_cal"}))
    row = int(legal[:, 0].argmin())
    table.loc[row, "action"] = "call"
    with pytest.raises(jo.InputError, match=rf"row {row}.*not allowed"):
        jo.load_dataset(table)


def test_a_mask_never_reaches_a_code_in_another_case():
    table = log("labels")[0].drop(columns=FORMS["labels"][1])
    table["action"] = table.action.map({"call": "aB3x", "e-mail": "Ab3x", "wait": "zz1Q"})
    with pytest.raises(jo.InputError, match="fits several actions"):
        jo.load_dataset(table.assign(action_mask_aB3x=1))
