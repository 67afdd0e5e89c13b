"""Rollouts in a model, their buffer, and the fit that runs share."""

import shutil
from unittest import mock

import jax
import numpy as np
import pytest
from comparing import saved_state

import jaxrl_offline as jo
from jaxrl_offline import dynamics, nn
from jaxrl_offline.agents import Batch
from jaxrl_offline.agents.shared import model_based
from jaxrl_offline.data.steps import Transitions
from jaxrl_offline.dynamics import fitting

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

TINY = {"hidden": (4,), "batch_size": 8, "model_members": 3, "model_hidden": (4,), "model_steps": 25, "rollouts": 3}
FLAGS = "--hidden", 4, "--batch-size", 8, "--rollouts", 3
FLAGS += "--model-members", 3, "--model-hidden", 4, "--model-steps", 25


def test_batches_come_only_from_rounds_that_have_been_made():
    marks = np.float32(np.arange(1, 13).reshape(3, 4))
    logged = Batch(*[np.zeros(4000, np.float32)] * 5, discount=np.zeros(4000, np.float32))
    for rounds, made in (1, 4), (2, 8), (7, 12):
        rollouts = model_based.Rollouts(
            Transitions(*[jax.numpy.asarray(marks)] * 5), jax.numpy.asarray(marks), rounds, None
        )
        batch, is_real, doubt = model_based.mixed(jax.random.key(0), logged, rollouts, 0.25, 0.9)
        assert is_real.sum() == 1000 and not batch.reward[:1000].any() and (doubt == batch.observation).all()
        assert np.bincount(np.int32(batch.reward[1000:]))[1:] == pytest.approx([3000 / made] * made, rel=0.2)


def test_rollouts_learn_where_episodes_end_and_begin_again_there():
    """Each step adds 1 and costs 1, and the step from 2 is the last."""
    place = np.tile([0.0, 1, 2], 60)
    action = np.random.default_rng(0).uniform(-1, 1, 180)
    data = jo.Dataset.from_arrays(place, action, -np.ones(180), place == 2, next_observations=place + 1)
    model = dynamics.fit(data, dynamics.Config(members=3, hidden=(16,), steps=1000, lr=1e-2)).ensemble

    def policy(observation):
        return nn.Normal(0 * observation, -1.0)

    starts = np.zeros((7, 50, 1), np.float32)
    steps, _ = jax.jit(lambda: model_based.roll_out(jax.random.key(0), model, policy, starts, None))()
    np.testing.assert_allclose(np.median(steps.observation, axis=(1, 2)), [0, 1, 2, 0, 1, 2, 0], atol=0.1)
    np.testing.assert_allclose(np.median(steps.terminal, axis=1), [0, 0, 1, 0, 0, 1, 0], atol=0.05)
    np.testing.assert_allclose(steps.reward, -1)


@pytest.mark.slow
def test_a_sweep_fits_once_and_its_runs_resume_without_the_file(cli, data_file, tmp_path, monkeypatch):
    fits = []
    monkeypatch.setattr(dynamics.storage, "fit", lambda *a, **k: fits.append(1) or fitting.fit(*a, **k))
    command = "sweep", "mopo", "--data", data_file, *FLAGS, "--decay-steps", 0, "--rollout-every", 2, "--rounds-kept", 2
    command += "--grid", "penalty=0,1", "--out"
    whole = cli.json(*command, tmp_path / "whole", "--steps", 7)["runs"]
    assert len(fits) == 1 and len(list((tmp_path / "whole/models").glob("[!.]*"))) == 1
    shutil.copytree(tmp_path / "whole/models", tmp_path / "parts/models")
    cli(*command, tmp_path / "parts", "--steps", 3)
    shutil.rmtree(tmp_path / "parts/models")
    parts = cli.json(*command, tmp_path / "parts", "--steps", 7)["runs"]
    assert len(fits) == 1
    for one, other in zip(whole, parts, strict=True):
        stored = saved_state(tmp_path / one["path"])
        assert stored["state/rollouts/rounds"] == 4 and np.all(stored["state/rollouts/steps/observation"])
        assert jax.default_backend() != "cpu" or stored == saved_state(tmp_path / other["path"])


def test_an_interrupted_fit_goes_on_where_it_stopped(fields, tmp_path):
    data, config = jo.load_dataset(fields), dynamics.Config(members=3, hidden=(4,), steps=50)
    with (
        mock.patch.object(fitting, "_has_stalled", side_effect=[False] * 3 + [KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        dynamics.fit(data, config, checkpoint=tmp_path / "fit.npz")
    assert len(np.load(tmp_path / "fit.npz")["errors"]) == 3
    resumed, whole = dynamics.fit(data, config, checkpoint=tmp_path / "fit.npz"), dynamics.fit(data, config)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), resumed.ensemble, whole.ensemble)


def test_too_few_episodes_for_the_members_are_named(fields, tmp_path):
    with pytest.raises(jo.InputError, match=r"--model-members \d+$"):
        jo.train("mopo", fields, tmp_path, TINY | {"model_members": 20}, steps=1)
