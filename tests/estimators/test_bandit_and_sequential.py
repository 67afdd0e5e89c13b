"""The estimators' arithmetic: reference values, plain loops, and JAX's transformations."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from small_logs import SEEDS

import jaxrl_offline as jo
from jaxrl_offline.estimators import bandit, sequential
from jaxrl_offline.ope.policy import unpadded

SEQUENTIAL = ["dm", "tis", "pdis", "sntis", "snpdis", "dr", "wdr"]
THRESHOLDS = {"switch_dr": "switch_threshold", "dr_shrinkage": "shrinkage_lambda", "clipped_ips": "clip"}


def reference_cases(shared, kind, log_type):
    for case in json.loads((shared / f"reference/estimators/{kind}.json").read_text())["cases"]:
        yield case, log_type(*(np.array(case[field]) for field in log_type._fields))


def expect(value, expected, tolerance, label):
    np.testing.assert_allclose(value, np.nan if expected is None else expected, rtol=tolerance, err_msg=label)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.slow_except("False")
def test_bandit_reference_values(shared, double):
    with jax.enable_x64(double):
        for case, log in reference_cases(shared, "bandit", bandit.Log):
            for name, expected in case["expected"].items():
                value = getattr(bandit, name)(log, *([case[THRESHOLDS[name]]] if name in THRESHOLDS else []))
                assert value.dtype == (np.float64 if double else np.float32)
                expect(value, expected, 1e-10 if double else 1e-5, f"{case['name']} {name}")


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.slow_except("False")
def test_sequential_reference_values(shared, double):
    with jax.enable_x64(double):
        for case, log in reference_cases(shared, "sequential", sequential.Log):
            tolerance = 1e-10 if double else 1e-4 if case["name"].startswith("long") else 1e-5
            for name, expected in case["expected"].items():
                if double or name not in case["outside_float32"]:
                    expect(getattr(sequential, name)(log, case["gamma"]), expected, tolerance, f"{case['name']} {name}")


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_the_weighted_dr_of_ope_policy_has_the_reference_values_and_their_zero_convention(shared):
    conventions = 0
    for case, log in reference_cases(shared, "sequential", sequential.Log):
        episode, time = np.nonzero(np.arange(log.reward.shape[1]) < log.length[:, None])
        taken = episode, time, log.action[episode, time]
        data = jo.Dataset.from_arrays(*np.zeros((3, len(time))), time == log.length[episode] - 1)
        with np.errstate(divide="ignore"):
            weights = unpadded.Weights(np.log(log.target_probs[taken] / log.behavior_prob[episode, time]), data)
        v = np.sum(log.target_probs * log.q_hat, axis=-1)[episode, time]
        residual = unpadded.residuals(log.reward[episode, time], log.q_hat[taken], v, data, case["gamma"])
        expected = case.get("expected_zero_convention", case["expected"])["wdr"]
        conventions += "expected_zero_convention" in case
        with jax.enable_x64():
            expect(weights.wdr(v, residual).value(), expected, 1e-10, case["name"])
    assert conventions


def bandit_log(seed):
    rng = np.random.default_rng(seed)
    fields = rng.normal(size=9), rng.uniform(0.05, 1, 9), rng.dirichlet(np.ones(3), 9), rng.normal(size=(9, 3))
    return bandit.Log(rng.integers(3, size=9), *fields)


def episode_log(seed):
    rng, shape = np.random.default_rng(seed), (5, 4)
    length = rng.integers(1, 5, 5)
    fields = (
        rng.normal(size=shape),
        rng.uniform(0.2, 1, shape),
        rng.dirichlet(np.ones(3), shape),
        rng.normal(size=(5, 4, 3)),
    )
    for field in fields:
        field[np.arange(4) >= length[:, None]] = np.nan
    return sequential.Log(rng.integers(3, size=shape), *fields, length)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@given(SEEDS)
def test_bandit_estimators_equal_a_plain_loop(seed):
    log = bandit_log(seed)
    rows = [(pi[a] / p, r, pi @ hat, r - hat[a]) for a, r, p, pi, hat in zip(*log, strict=True)]
    w, r, v, d = np.transpose(rows)
    pairs = [
        (bandit.dm(log), v),
        (bandit.ips(log), w * r),
        (bandit.snips(log), w * r / w.mean()),
        (bandit.dr(log), v + w * d),
        (bandit.sndr(log), v + w * d / w.mean()),
        (bandit.clipped_ips(log, 1.5), np.minimum(w, 1.5) * r),
        (bandit.switch_dr(log, 1.5), v + w * d * (w <= 1.5)),
        (bandit.dr_shrinkage(log, 2.0), v + d * 2 * w / (w**2 + 2)),
        (bandit.dr_shrinkage(log, 0.0), v),
    ]
    np.testing.assert_allclose([ours for ours, _ in pairs], [terms.mean() for _, terms in pairs], atol=1e-5)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@given(SEEDS, st.sampled_from([0.0, 0.9, 1.0]))
def test_sequential_estimators_equal_a_plain_loop_whatever_the_padding(seed, gamma):
    log = episode_log(seed)
    ratio, (r, q, v) = np.ones((5, 4)), np.zeros((3, 5, 4))
    for i, length in enumerate(log.length):
        for t, a in enumerate(log.action[i, :length]):
            ratio[i, t] = log.target_probs[i, t, a] / log.behavior_prob[i, t]
            r[i, t], q[i, t], v[i, t] = log.reward[i, t], log.q_hat[i, t, a], log.target_probs[i, t] @ log.q_hat[i, t]
    w, g, recursion = ratio.cumprod(axis=1), gamma ** np.arange(4), 0
    u = w / w.sum(axis=0)
    for t in reversed(range(4)):
        recursion = v[:, t] + ratio[:, t] * (r[:, t] + gamma * recursion - q[:, t])
    wdr = np.sum(g * (u * (r - q) + np.column_stack([np.full(5, 0.2), u[:, :-1]]) * v))
    expected = [v[:, 0].mean(), w[:, -1] @ r @ g / 5, np.sum(g * w * r) / 5, u[:, -1] @ r @ g, np.sum(g * u * r)]
    found = [getattr(sequential, name)(log, gamma) for name in SEQUENTIAL]
    np.testing.assert_allclose(found, [*expected, recursion.mean(), wdr], rtol=1e-4, atol=1e-5)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@pytest.mark.parametrize("log_ratio", [-3.0, 3.0])
def test_self_normalised_values_survive_weights_that_no_float_can_hold(log_ratio):
    reward, target = np.repeat([[1.0], [3.0]], 500, axis=1), np.full((2, 500), log_ratio)
    target[1, 0] += np.log(3)
    log = sequential.DensityLog(reward, 0 * reward, target, 0 * reward, 0 * reward, np.array([500, 500]))
    for estimator in sequential.sntis, sequential.snpdis, sequential.wdr:
        assert estimator(log, 1.0) == pytest.approx(500 * 2.5, rel=1e-4)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_continuous_actions_are_weighted_by_their_densities():
    action = np.random.default_rng(0).normal(size=(50_000, 2))
    densities = norm.logpdf(action), norm.logpdf(action, 0.4, 0.8)
    wrong_q, its_mean = 2 * action, np.full(action.shape, 0.8)
    log = sequential.DensityLog(action, *densities, wrong_q, its_mean, np.full(50_000, 2))
    for name in SEQUENTIAL[1:]:
        assert getattr(sequential, name)(log, 0.5) == pytest.approx(0.4 * 1.5, abs=0.025)


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
@pytest.mark.parametrize(
    ("estimator", "make_log", "arguments"),
    [(getattr(bandit, name), bandit_log, ()) for name in ("dm", "ips", "snips", "dr", "sndr")]
    + [(getattr(bandit, name), bandit_log, (1.5,)) for name in THRESHOLDS]
    + [(getattr(sequential, name), episode_log, (0.9,)) for name in SEQUENTIAL],
)
def test_estimators_work_under_jit_vmap_and_grad(estimator, make_log, arguments):
    log = make_log(0)
    way = np.random.default_rng(1).normal(size=log.target_probs.shape)

    def along(step):
        return estimator(log._replace(target_probs=log.target_probs + step * way), *arguments)

    with jax.enable_x64():
        (below, above), slopes = jax.jit(jax.vmap(jax.value_and_grad(along)))(np.array([-1e-7, 1e-7]))
        assert float(slopes[0]) == pytest.approx(float(above - below) / 2e-7, rel=1e-4)
        assert abs(slopes[0]) > 1e-3


choose = jax.jit(bandit.choose_threshold, static_argnums=0)


def test_chosen_thresholds_tame_huge_weights_when_the_model_is_good():
    rng, errors = np.random.default_rng(0), []
    for _ in range(60):
        action = (rng.random(300) < 0.02).astype(int)
        target, model = np.tile([0.5, 0.5], (300, 1)), np.tile([0.0, 0.95], (300, 1))
        log = bandit.Log(action, action + rng.normal(size=300), np.where(action, 0.02, 0.98), target, model)
        shrunk = bandit.dr_shrinkage(log, choose(bandit.dr_shrinkage, log))
        errors.append(np.array([bandit.dr(log), shrunk, bandit.switch_dr(log, choose(bandit.switch_dr, log))]) - 0.5)
    plain, *tuned = np.mean(np.square(errors), axis=0)
    assert max(tuned) < 0.9 * plain
