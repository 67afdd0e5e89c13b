"""Linear and tabular methods against their textbook formulas in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_offline import linear
from jaxrl_offline.envs.tabular import random_mdp

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

MDP = random_mdp(states=4, actions=2, ending=0.1)
MODEL = MDP.continuation, MDP.mean_reward
UNIFORM, TABULAR = np.full(MDP.shape, 0.5), np.eye(10).reshape(5, 2, 10)


def iterated(policy=None):
    q = np.zeros(MDP.shape)
    for _ in range(300):
        q = MDP.mean_reward + 0.9 * MDP.continuation @ (q.max(axis=1) if policy is None else (policy * q).sum(axis=1))
    return q


def test_exact_evaluation_equals_repeated_backups():
    np.testing.assert_allclose(linear.policy_evaluation(*MODEL, UNIFORM, 0.9), iterated(UNIFORM), rtol=1e-5)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.0, 0.3]))
def test_solutions_equal_their_normal_equations(seed, ridge):
    rng = np.random.default_rng(seed)
    features, policy, weight = rng.normal(size=(5, 2, 3)), rng.dirichlet([1, 1], 5), rng.uniform(0.5, 1, (5, 2))
    f, w, r = features.reshape(10, 3), np.diag(weight.ravel()), MDP.mean_reward.ravel()
    a = f - 0.5 * (MDP.continuation[..., None] * policy).reshape(10, 10) @ f
    system = linear.from_model(features, *MODEL, policy, weight)
    for solve, left in (linear.bellman_residual, a), (linear.lstd_q, f):
        expected = np.linalg.solve(left.T @ w @ a + ridge * np.eye(3), left.T @ w @ r)
        np.testing.assert_allclose(solve(system, 0.5, ridge), expected, rtol=1e-3, atol=1e-4)


def test_redundant_features_change_nothing():
    features = np.concatenate([TABULAR, 3 * TABULAR[..., :4], np.zeros((5, 2, 1))], axis=-1)
    system = linear.from_model(features, *MODEL, UNIFORM)
    iteration = linear.projected_iteration(system, 0.9)
    assert not iteration.diverged
    for found in linear.bellman_residual(system, 0.9), linear.lstd_q(system, 0.9), iteration.coefficients:
        np.testing.assert_allclose(features @ found, iterated(UNIFORM), atol=1e-3)


def test_from_samples_lstd_is_consistent_but_the_residual_is_biased():
    state, action, reward, following, terminal = MDP.simulate(UNIFORM, 5000).steps.as_transitions()
    rows = state[:, 0].astype(int), action, reward, following[:, 0].astype(int), terminal

    def system_of(policy):
        return linear.from_samples(TABULAR, *rows, policy)

    np.testing.assert_allclose(TABULAR @ linear.lstd_q(system_of(UNIFORM), 0.9), iterated(UNIFORM), atol=0.1)
    assert np.abs(TABULAR @ linear.bellman_residual(system_of(UNIFORM), 0.9) - iterated(UNIFORM)).max() > 0.5
    np.testing.assert_allclose(TABULAR @ linear.lspi(TABULAR, system_of, 0.9).coefficients, iterated(), atol=0.1)


def test_lspi_finds_the_optimal_policy():
    found = linear.lspi(TABULAR, lambda policy: linear.from_model(TABULAR, *MODEL, policy), 0.9)
    assert found.converged and found.policy[:-1].argmax(axis=1).tolist() == iterated()[:-1].argmax(axis=1).tolist()


def test_divergence_is_reported_even_after_overflow():
    system = linear.System(np.array([[1.0], [2.0]]), np.array([[2.0], [2.0]]), np.zeros(2), np.ones(2))
    found = linear.projected_iteration(system, 0.9, start=1.0, iterations=3000)
    assert (
        found.diverged
        and found.growth == pytest.approx(1.08, rel=1e-4)
        and found.history[2, 0] == pytest.approx(1.08**2)
    )
