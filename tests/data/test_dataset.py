"""A dataset keeps its episodes whole, and malformed fields are named."""

import json
import os

import h5py
import numpy as np
import pytest
from comparing import assert_same, pairs
from hypothesis import given
from hypothesis import strategies as st
from small_logs import EPISODES, numbered

import jaxrl_offline as jo
from jaxrl_offline.data import Box, Discrete
from jaxrl_offline.reports.summary import summarize


@pytest.fixture
def seven():
    observations = np.array([0.0, 1, 2, 10, 11, 20, 21])
    return {
        "observations": observations,
        "actions": np.zeros(7),
        "rewards": np.ones(7),
        "terminals": np.arange(7) == 4,
        "timeouts": np.arange(7) == 2,
        "next_observations": observations + 1,
    }


def test_stored_successors_are_used_and_a_timeout_is_not_a_terminal(seven):
    data = jo.load_dataset(seven)
    assert pairs(data) == [(0, 1), (1, 2), (2, 3), (10, 11), (11, 12), (20, 21), (21, 22)]
    assert data.episode_lengths.tolist() == [3, 2, 2]
    assert np.flatnonzero(data.transitions.terminal).tolist() == [4]


def test_without_successors_the_terminal_row_stays_and_every_reward_counts(seven):
    del seven["next_observations"]
    data = jo.load_dataset(seven)
    assert len(data) == 5
    assert pairs(data) == [(0, 1), (1, 2), (10, 11), (11, 11), (20, 21)]
    assert data.transitions.terminal.tolist() == [False, False, False, True, False]
    assert data.episode_returns.tolist() == [3, 2, 2]


def test_successors_show_the_cuts_when_there_are_no_timeouts(seven):
    del seven["timeouts"]
    assert jo.load_dataset(seven).episode_lengths.tolist() == [3, 2, 2]


def test_a_jump_with_no_flag_is_reported(seven):
    summary = summarize(jo.load_dataset(seven | {"timeouts": np.zeros(7)}))
    assert (summary["unflagged_jumps"], summary["first_jump_row"]) == (1, 2)
    assert summarize(jo.load_dataset(seven))["unflagged_jumps"] == 0


def test_terminal_wins_over_timeout(seven):
    assert jo.load_dataset(seven | {"timeouts": np.isin(np.arange(7), [2, 4])}).transitions.terminal[4]


def test_columns_floats_lists_and_other_spellings_read_the_same(seven):
    other = {
        "Obs": seven["observations"].astype(int).tolist(),
        "action": seven["actions"][:, None].astype(np.float16),
        "REWARDS": seven["rewards"][:, None],
        "terminations ": seven["terminals"][:, None].astype(float),
        "truncations": seven["timeouts"].astype(np.uint8),
        "next_obs": seven["next_observations"].astype(">f8"),
    }
    assert_same(jo.load_dataset(other), jo.load_dataset(seven))


def test_the_declared_space_decides_then_the_type_and_never_the_values():
    def space(actions, declared=None):
        count = len(actions)
        data = jo.Dataset.from_arrays(np.zeros(count), actions, np.zeros(count), np.ones(count), action_space=declared)
        return data.action_space, data.transitions.action.dtype.kind

    assert space([[14.0, 6], [10, 8]]) == (None, "f")
    assert space([0.0, 1, 1]) == (None, "f")
    assert space([0, 2, 3]) == (Discrete(4), "i")
    assert space([0.0, 2, 3], Discrete(5)) == (Discrete(5), "i")
    assert space([0, 2, 3], Box.of(0, 9)) == (Box.of(0, 9), "f")
    for actions in [0, 5], [0, -1], [0, 1.5]:
        with pytest.raises(jo.InputError, match="actions, row 1"):
            space(actions, Discrete(5))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e300])
@pytest.mark.parametrize("name", ["observations", "actions", "rewards", "terminals", "timeouts", "next_observations"])
def test_values_that_are_not_finite_are_refused_by_file_field_and_row(fields, tmp_path, name, bad):
    fields[name] = fields[name].astype(np.float64)
    fields[name][137] = bad
    np.savez(tmp_path / "bad.npz", **fields)
    with pytest.raises(jo.InputError, match=rf"bad.npz: {name}, row 137\b"):
        jo.load_dataset(tmp_path / "bad.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.ones(6)}, "rewards has 6 rows but observations has 7, so row 6"),
        ({"rewards": np.ones((7, 2))}, "rewards has 2 values in each row, not 1"),
        ({"actions": [[0.0]] * 3 + [[0.0, 1]] + [[0.0]] * 3}, "actions, row 3: ragged"),
        ({"rewards": [1, 1, None, 1, 1, 1, 1]}, "rewards, row 2: None is not a number"),
        ({"rewards": [1, 1, 1, 1, "x", 1, 1]}, "rewards, row 4: 'x' is not a number"),
        ({"terminals": [0, 0, 0.5, 0, 0, 0, 0]}, "terminals, row 2: 0.5 is neither 0 nor 1"),
        ({"observations": np.zeros((7, 8, 8))}, r"next_observations has shape \(7, 1\), but.*\(7, 8, 8, 1\)"),
        ({"observations": []}, "observations holds no rows"),
        ({"rewards": None, "score": np.ones(7)}, "the field rewards is missing"),
        ({"reward": np.ones(7)}, "both rewards and reward"),
    ],
)
def test_malformed_fields_are_named(seven, change, message):
    with pytest.raises(jo.InputError, match=message):
        jo.load_dataset({name: value for name, value in (seven | change).items() if value is not None})


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_is_never_loaded(seven, tmp_path):
    np.savez(tmp_path / "a.npz", **seven | {"rewards": np.array([_Trap(tmp_path / "ran")] * 7)})
    with pytest.raises(jo.InputError, match=r"rewards.*pickles are never loaded"):
        jo.load_dataset(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_truncated_files_get_one_line(seven, tmp_path, suffix, kept):
    path = tmp_path / f"a{suffix}"
    jo.save_dataset(jo.load_dataset(seven), path)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(jo.InputError, match=path.name) as error:
        jo.load_dataset(path)
    assert "\n" not in str(error.value)


def test_a_tiny_file_that_declares_a_huge_shape_is_refused_with_the_sizes(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for name in "observations", "actions", "rewards", "terminals":
            file.create_dataset(name, (10**13,), "f4", chunks=(8,))
    with pytest.raises(jo.InputError, match=r"160,000\.0 GB.*this machine has"):
        jo.load_dataset(tmp_path / "huge.hdf5")


def test_d4rl_log_probabilities_are_kept_and_metadata_is_ignored(seven, tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(seven | {"infos/action_log_probs": -np.arange(7.0), "metadata/algorithm": "SAC"})
    assert jo.load_dataset(tmp_path / "a.hdf5").behavior_log_prob.tolist() == [0, -1, -2, -3, -4, -5, -6]


def test_a_newer_format_is_refused(seven):
    with pytest.raises(jo.InputError, match="newer"):
        jo.load_dataset(seven | {"metadata/jaxrl_offline": json.dumps({"format_version": 999})})


def test_saving_never_replaces_a_file_unasked(seven, data_file):
    before = data_file.read_bytes()
    with pytest.raises(jo.InputError, match="exists"):
        jo.save_dataset(jo.load_dataset(seven), data_file)
    assert data_file.read_bytes() == before


@given(EPISODES, st.booleans())
def test_no_transition_crosses_an_episode_end(episodes, stored_successors):
    data = numbered(episodes, stored_successors)
    rows = data.transitions
    assert (rows.next_observation == rows.observation + 1)[~rows.terminal].all()
    assert data.episode_lengths.tolist() == [length for length, _ in episodes]
    assert rows.terminal.sum() == sum(terminal for _, terminal in episodes)
    assert len(data) == sum(length - (not terminal and not stored_successors) for length, terminal in episodes)


@pytest.mark.parametrize("suffix", [".hdf5", ".npz", "-v0"])
@given(episodes=EPISODES, stored_successors=st.booleans())
def test_any_episodes_survive_a_round_trip(tmp_path_factory, episodes, stored_successors, suffix):
    data, path = numbered(episodes, stored_successors), tmp_path_factory.mktemp("trip") / f"a{suffix}"
    jo.save_dataset(data, path)
    assert_same(jo.load_dataset(path), data)
    np.testing.assert_array_equal(jo.load_dataset(path).behavior_log_prob, data.behavior_log_prob)


def test_the_hopper_sample_has_its_documented_episodes(shared, cli):
    summary = cli.json("data", "inspect", shared / "data/d4rl/hopper-medium-v2.hdf5")
    assert (summary["transitions"], summary["terminals"], summary["timeouts"]) == (9013, 21, 0)
    assert round(summary["return"]["mean"]) == 1327


def test_fields_unzipped_from_rows_are_steps_and_not_parts():
    rows = [(np.array([i, -i]), 0.5, 1.0, i == 2, False, np.array([i + 1, -i - 1])) for i in range(3)]
    data = jo.Dataset.from_arrays(*zip(*rows, strict=True))
    assert data.layout is None and data.steps.next_observation.tolist() == [[1, -1], [2, -2], [3, -3]]


def test_every_lost_reset_of_a_long_log_is_found():
    rng = np.random.default_rng(0)
    walks = 0.01 * rng.normal(size=(100, 1000, 60)).cumsum(axis=1) + 5 * rng.normal(size=(100, 1, 60))
    zeros = np.zeros(100_000)
    summary = summarize(jo.Dataset.from_arrays(walks.reshape(-1, 60), zeros, zeros, zeros))
    assert (summary["unflagged_jumps"], summary["first_jump_row"]) == (99, 999)
