"""Arrays are read by the conventions of the library that named them."""

import h5py
import numpy as np
import pytest
from comparing import pairs

import jaxrl_offline as jo


def test_ogbenchs_compact_form_drops_each_final_observation():
    log = {"observations": [0, 1, 2, 5, 6, 7], "actions": np.ones(6), "rewards": np.ones(6), "masks": np.ones(6)}
    data = jo.load_dataset(log | {"terminals": [0, 1, 1] * 2, "valids": [1, 1, 0] * 2})
    assert pairs(data) == [(0, 1), (1, 2), (5, 6), (6, 7)] and data.episode_returns.tolist() == [2, 2]


HERE, NEXT, ONES = np.array([0, 1, 5, 6]), np.array([1, 2, 6, 7]), np.ones(4)
ENDED, CUT = np.array([0, 1, 0, 0]), np.array([0, 0, 0, 1])
LIBRARIES = {
    "RLlib": {"obs": HERE, "new_obs": NEXT, "actions": ONES, "rewards": ONES, "terminateds": ENDED, "truncateds": CUT},
    "Stable-Baselines3": {
        "observations": HERE.reshape(2, 2).T[..., None],
        "next_observations": NEXT.reshape(2, 2).T[..., None],
        "actions": np.ones((2, 2, 1)),
        "rewards": np.ones((2, 2)),
        "dones": (ENDED | CUT).reshape(2, 2).T,
        "timeouts": CUT.reshape(2, 2).T,
    },
    "TorchRL": {"observation": HERE, "action": ONES, "terminated": 0 * ONES, "done": 0 * ONES}
    | {"next": {"observation": NEXT, "reward": ONES, "terminated": ENDED, "done": ENDED | CUT}},
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_other_libraries_names_are_read(library):
    data = jo.load_dataset(LIBRARIES[library])
    assert pairs(data) == [(0, 1), (1, 2), (5, 6), (6, 7)]
    assert (data.steps.terminal.tolist(), data.episode_ends.tolist()) == (ENDED.tolist(), [2, 4])


def test_dones_alone_are_refused():
    with pytest.raises(jo.InputError, match="dones may mix"):
        jo.load_dataset({"obs": HERE, "actions": ONES, "rewards": ONES, "dones": ENDED})


def test_robomimic_ends_at_the_first_success_and_its_camera_can_be_left_out(tmp_path):
    demo = {"obs/arm": HERE, "next_obs/arm": HERE + 1, "obs/camera": np.zeros((4, 8, 8)), "actions": ONES}
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_group("data/demo_0").update(demo | {"rewards": [0, 1, 1, 1], "dones": [0, 1, 1, 1]})
    with pytest.raises(jo.InputError, match=r"no next_obs/camera.*--observation-keys"):
        jo.load_dataset(tmp_path / "a.hdf5")
    data = jo.load_dataset(tmp_path / "a.hdf5", observation_keys="arm")
    assert pairs(data) == [(0, 1), (1, 2)] and data.steps.terminal.tolist() == [False, True]
