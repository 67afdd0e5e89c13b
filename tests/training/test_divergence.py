"""A run that diverges is stopped and reported, and spares the others."""

import fragile_agent
import numpy as np
import pytest
from comparing import contents, last_row
from locations import FRAGILE

import jaxrl_offline as jo


def test_values_far_past_the_rewards_are_a_divergence(cli, fields, tmp_path):
    runs = jo.train(fragile_agent, fields, tmp_path, {"growth": 1.5}, steps=40, seeds=range(4), log_every=10)
    grown = [last_row(run)["critic/q"] > 1000 for run in runs]
    assert any(grown) and not all(grown) and [run.status == "diverged" for run in runs] == grown


@pytest.mark.exact_matmul
@pytest.mark.parametrize("stacked", [1, 4])
def test_a_diverged_run_keeps_its_checkpoint_and_spares_the_others(cli, data_file, tmp_path, stacked):
    command = ["train", FRAGILE, "--data", data_file, "--seeds", 0, 1, 2, 3, "--stack", stacked, "--steps", 200]
    command += ["--log-every", 10, "--checkpoint-every", 50, "--out"]
    cli(*command, tmp_path / "calm")
    runs = cli.json(*command, tmp_path / "wild", "--growth", 2, status=1)["runs"]
    assert {run["status"] for run in runs} == {"finished", "diverged"}
    for run in runs:
        if run["status"] == "finished":
            assert contents(tmp_path / "wild", run["seed"]) == contents(tmp_path / "calm", run["seed"])
            assert run["warnings"] == []
        else:
            assert run["step"] == 100  # 2^128 overflows
            assert "diverged" in cli.error("export", run["path"], "--agent", FRAGILE)
            assert np.isfinite(jo.load_policy(run["path"], FRAGILE, step=100).state["q"])
            assert "the rewards only allow" in run["warnings"][0] and "no longer finite" in run["warnings"][1]
    assert cli.json(*command, tmp_path / "wild", "--growth", 2, status=1)["runs"] == runs


@pytest.mark.exact_matmul
def test_a_run_diverges_if_its_refresh_does_even_where_no_step_looks(fields, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text(
        FRAGILE.read_text()
        .replace('"drift": jnp.zeros(()),', '"drift": jnp.zeros(()), "unread": jnp.zeros(()),')
        .replace('state["refreshes"] + 1}', 'state["refreshes"] + 1, "unread": 1 / (2 - state["refreshes"])}')
    )
    [run] = jo.train(agent, fields, tmp_path / "out", steps=200, checkpoint_every=10)
    assert (run.status, run.step) == ("diverged", 60)
    assert jo.load_policy(run.path, agent, step=60).state["unread"] == 1
