"""Inspecting a dataset reports its lost rows and unflagged resets."""

import numpy as np

import jaxrl_offline as jo
from jaxrl_offline.reports.summary import summarize


def test_inspect_reports_rows_left_out_and_draws_returns(fields, cli, tmp_path):
    del fields["next_observations"]
    np.savez(tmp_path / "a.npz", **fields)
    summary = cli.json("data", "inspect", tmp_path / "a.npz", "--plot", tmp_path / "returns.png")
    assert (summary["transitions"], summary["rows_without_successor"], summary["terminals"]) == (196, 4, 4)
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_finds_a_reset_that_lost_its_flag_and_no_other(shared):
    data = jo.load_dataset(shared / "data/d4rl/hopper-medium-v2.hdf5")
    assert summarize(data)["unflagged_jumps"] == 0
    steps = data.steps
    unflagged = jo.Dataset.from_arrays(steps.observation, steps.action, steps.reward, 0 * steps.terminal)
    assert summarize(unflagged)["first_jump_row"] == data.episode_ends[0] - 1
