"""MBPO's model, which the presets of the model-based agents use, against float64 loops and known worlds."""

import shutil
from unittest import mock

import jax
import numpy as np
import pytest
from locations import STORED
from scipy.special import expit

import jaxrl_offline as jo
from jaxrl_offline import nn
from jaxrl_offline.agents.shared import model_based
from jaxrl_offline.dynamics import mbpo, mbpo_fitting
from jaxrl_offline.experiments.benchmarks import presets

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def untrained(hidden=(16,), members=3, sizes=(2, 1), termination=None):
    return mbpo.Model.untrained(jax.random.key(0), *sizes, hidden, members, termination)


def test_the_loss_is_the_sources():
    rng = np.random.default_rng(0)
    model = untrained((4, 4, 4, 4)).replace(input_mean=np.float32([1, 2, 3]), input_scale=np.float32([2, 2, 4]))
    params = jax.tree.map(lambda x: np.float32(x + rng.normal(0, 0.7, x.shape)), model.params)
    inputs, targets = np.float32(rng.normal(size=(2, 3, 5, 3)))
    low, high = np.float64(params["least_log_variance"]), np.float64(params["greatest_log_variance"])

    expected = 0.01 * (high - low).sum()
    for member in range(3):
        x = (np.float64(inputs[member]) - [1, 2, 3]) / [2, 2, 4]
        for layer, decay in zip([0, 1, 2, 3, "out"], [2.5e-5, 5e-5, 7.5e-5, 7.5e-5, 1e-4], strict=True):
            kernel, bias = (np.float64(params["members"][f"{part}_{layer}"][member]) for part in ("kernel", "bias"))
            x = x @ kernel + bias
            x = x if layer == "out" else x * expit(x)
            expected += decay / 2 * np.sum(kernel**2)
        log_variance = low + np.logaddexp(0, high - np.logaddexp(0, high - x[:, 3:]) - low)
        expected += np.mean((x[:, :3] - targets[member]) ** 2 / np.exp(log_variance) + log_variance)
    np.testing.assert_allclose(model.replace(params=params).loss(inputs, targets), expected, rtol=3e-6)


def test_members_keep_their_last_clear_improvement():
    def learner(mark):
        return nn.Learner({"members": {"w": np.full((3, 2), mark)}}, None)

    fit = mbpo_fitting.Fit(None, {"w": np.zeros((3, 2))}, np.float32([1, 1, 1]), 4, 2)
    fit = mbpo_fitting.after_epoch(fit, learner(1.0), np.float32([0.9, 0.995, 2]))
    assert (fit.best["w"][:, 0].tolist(), fit.epochs, fit.stalled) == ([1, 0, 0], 5, 0)
    fit = mbpo_fitting.after_epoch(fit, learner(2.0), np.float32([0.895, 0.995, np.nan]))
    assert (fit.best["w"][:, 0].tolist(), fit.best_errors.tolist(), fit.stalled) == (
        [1, 0, 0],
        [np.float32(0.9), 1, 1],
        1,
    )


@pytest.fixture(scope="module")
def drift():
    """The action moves the first coordinate and is the reward. The three have noise of 0.1, 0.3 and 0.5."""
    rng = np.random.default_rng(0)
    observation, action = rng.normal(size=(40_000, 2)), rng.uniform(-1, 1, (40_000, 1))
    following = observation + action * [1, 0] + rng.normal(0, [0.1, 0.3], observation.shape)
    reward = action[:, 0] + rng.normal(0, 0.5, 40_000)
    return jo.Dataset.from_arrays(observation, action, reward, np.zeros(40_000), None, following)


@pytest.mark.slow
def test_a_fit_stops_when_it_stalls_and_puts_its_best_members_first(drift, tmp_path):
    model = mbpo_fitting.load_or_fit(tmp_path / "model.npz", drift, untrained(members=7), 10**7, 0, False)
    stored = np.load(tmp_path / "model.npz")
    assert stored["stalled"] == 5 and model.elites == 5
    best_first = stored["best/bias_out"][np.argsort(stored["best_errors"])]
    np.testing.assert_array_equal(model.params["members"]["bias_out"], best_first)


@pytest.mark.slow
def test_a_long_fit_finds_the_noise_in_the_datas_units_and_rollouts_draw_it(drift, tmp_path, monkeypatch):
    # The source stops on the error of the means, which here is before the variances have settled.
    monkeypatch.setattr(mbpo_fitting, "_IMPROVEMENT", -1.0)
    model = mbpo_fitting.load_or_fit(tmp_path / "model.npz", drift, untrained(members=7), 3000, 0, False)
    best_first = model.params["members"]["bias_out"]

    def policy(observation):
        return nn.Normal(0 * observation[:, :1] + 0.5, -20.0)

    # The two worst members would show at once if they rolled out.
    members = model.params["members"] | {"bias_out": best_first + np.float32([0] * 5 + [99] * 2)[:, None]}
    spoiled = model.replace(params=model.params | {"members": members})
    steps, _ = model_based.roll_out(jax.random.key(0), spoiled, policy, np.zeros((1, 4000, 2), np.float32), None)
    drawn = np.column_stack([steps.next_observation[0], steps.reward[0]])
    np.testing.assert_allclose(drawn.mean(axis=0), [0.5, 0, 0.5], atol=0.05)
    np.testing.assert_allclose(drawn.std(axis=0), [0.1, 0.3, 0.5], rtol=0.2)
    lengths = model.deviation(model.predict_all(np.zeros((1, 2)), np.zeros((1, 1))))
    np.testing.assert_allclose(lengths, np.linalg.norm([0.1, 0.3, 0.5]), rtol=0.15)


def test_an_interrupted_fit_goes_on_where_it_stopped(drift, tmp_path):
    def fit(name, epochs):
        return mbpo_fitting.load_or_fit(tmp_path / name, drift, untrained(), 152 * epochs, 0, False)

    fit("parts.npz", 1)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), fit("parts.npz", 3), fit("whole.npz", 3))
    assert np.load(tmp_path / "parts.npz")["epochs"] == 3


def test_a_stored_fit_opens(drift, tmp_path):
    shutil.copy(STORED / "mbpo-v1.npz", tmp_path / "model.npz")
    with mock.patch.object(mbpo_fitting, "_epoch", side_effect=AssertionError):
        model = mbpo_fitting.load_or_fit(tmp_path / "model.npz", drift, untrained((4,)), 10**7, 0, False)
    change = model.predict_all(np.zeros((1, 2)), np.full((1, 1), 0.5)).change
    np.testing.assert_allclose(change[:, 0], [[0.5, 0]] * 3, atol=0.1)


@pytest.mark.parametrize("body", ["halfcheetah", "hopper", "walker2d"])
def test_the_rules_end_episodes_where_the_simulators_do(body):
    steps = jo.collect(f"d4rl:{body}", rows=1000).transitions
    rule = presets.preset("mopo", f"{body}-medium-v2").config["termination"]
    np.testing.assert_array_equal(mbpo.has_ended(rule, steps.next_observation), steps.terminal)


@pytest.mark.parametrize("agent", ["mopo", "mobile", "combo"])
@pytest.mark.slow_except("mobile")
def test_a_preset_trains_with_this_model_and_refuses_a_wrong_rule(cli, shared, agent, tmp_path):
    command = "train", agent, "--preset", "hopper-medium-v2", "--data", shared / "data/d4rl/hopper-medium-v2.hdf5"
    command += "--hidden", 4, "--batch-size", 8, "--model-steps", 30, "--steps", 3, "--env", "none", "--out", tmp_path
    assert "--no-standardize" in cli.error(*command, "--standardize")
    assert "--termination" in cli.error(*command, "--termination", "None")
    assert cli.json(*command)["runs"][0]["status"] == "finished"
    assert np.load(tmp_path / "seed-0/state.npz")["state/model/params/members/bias_out"].shape == (7, 24)
    assert jo.load_policy(tmp_path)(np.zeros(11)).shape == (3,)
