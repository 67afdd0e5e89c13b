"""Training takes its bounds and scales from the data and the simulator."""

import json

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.problem import Problem


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_returns_that_differ_by_rounding_have_no_range():
    lengths = np.tile([3, 7], 5)
    terminal = np.isin(np.arange(50), lengths.cumsum() - 1)
    data = jo.Dataset.from_arrays(np.zeros(50), np.zeros(50), 1 / np.repeat(lengths, lengths), terminal)
    assert np.ptp(data.episode_returns) > 0 and Problem.create(data, Options()).spec.return_range == 0


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_reference_scores_stay_with_their_environments_arguments(fields):
    header = {"env": 'Pendulum-v1{"g": 5}', "reference_returns": [0, 1]}
    data = jo.load_dataset(fields | {"metadata/jaxrl_offline": json.dumps(header)})
    assert Problem.create(data, Options(env='Pendulum-v1{"g":5}')).reference_returns == (0, 1)
    assert Problem.create(data, Options(env="Pendulum-v1")).reference_returns is None


def test_a_simulator_that_a_name_implies_gives_its_bounds_and_the_run_repeats(cli, tmp_path):
    pytest.importorskip("mujoco")
    rng = np.random.default_rng(0)
    log = jo.Dataset.from_arrays(rng.normal(size=(50, 11)), rng.uniform(-0.5, 0.5, (50, 3)), np.ones(50), np.zeros(50))
    jo.save_dataset(log, tmp_path / "hopper_medium-v2.hdf5")
    flags = "--data", tmp_path / "hopper_medium-v2.hdf5", "--hidden", 4, "--steps", 2, "--eval-episodes", 1
    cli("train", "bc", *flags, "--out", tmp_path / "a")
    cli("train", "bc", "--config", tmp_path / "a/seed-0/config.json", "--out", tmp_path / "b")
    first, again = (jo.training.RunFolder(tmp_path / name / "seed-0").record.to_json() for name in "ab")
    assert first["action_space"] == again["action_space"] == {"low": [-1] * 3, "high": [1] * 3}
