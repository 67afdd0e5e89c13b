"""Each distance against a closed form, and each estimate against the exact value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, spatial, stats

from jaxrl_offline import divergences as d
from jaxrl_offline import nn

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def relaxed(f, slope, slack):
    """Wu et al.'s definition: f below 1 / (1 + slack), and its tangent above."""
    edge = 1 / (1 + slack)
    return lambda p, q: (
        p @ np.where(q / p <= edge, f(q / p) + slope(edge) * (edge - 1) - f(edge), slope(edge) * (q / p - 1))
    )


def js_generator(u):
    return u * np.log(u) - (1 + u) * np.log((1 + u) / 2)


CLOSED_FORMS = {
    "kl": (d.kl, stats.entropy),
    "reverse": (d.reverse_kl, lambda p, q: stats.entropy(q, p)),
    "chi2": (d.chi_squared, lambda p, q: np.sum((p - q) ** 2 / q)),
    "js": (d.jensen_shannon, lambda p, q: spatial.distance.jensenshannon(p, q) ** 2),
    "tv": (d.total_variation, lambda p, q: np.abs(p - q).sum() / 2),
    "relaxed kl": (d.relaxed_kl(0.5), relaxed(lambda u: -np.log(u), lambda u: -1 / u, 0.5)),
    "relaxed js": (d.relaxed_jensen_shannon(0.5), relaxed(js_generator, lambda u: np.log(2 * u / (1 + u)), 0.5)),
}
each_distance = pytest.mark.parametrize(("distance", "closed_form"), CLOSED_FORMS.values(), ids=CLOSED_FORMS)
P, Q = np.array([0.8, 0.2]), np.array([0.3, 0.7])
AT_P, AT_Q = np.repeat([0, 1], [8, 2]), np.repeat([0, 1], [3, 7])  # samples in exactly those proportions


@each_distance
@given(st.integers(0, 2**32 - 1))
def test_exact_values(distance, closed_form, seed):
    p, q = np.random.default_rng(seed).dirichlet(np.full(4, 2), 2)
    assert d.exact(distance, np.log(p), np.log(q)) == pytest.approx(closed_form(p, q), rel=1e-4, abs=1e-5)


def test_worked_examples():
    assert d.exact(d.kl, np.log(P), np.log(Q)) == pytest.approx(0.534, abs=5e-4)
    found = d.exact(d.relaxed_jensen_shannon(0.5), np.log([[0.75, 0.25], [0.9, 0.1]]), np.log(np.full((2, 2), 0.5)))
    np.testing.assert_allclose(found, [0, 0.005429], atol=1e-6)
    assert d.support_penalty(np.array([0.2, 0.3, 0.5]), np.array([0.0, 0.1, 0.9]), 0.1) == pytest.approx(0.5)


def test_impossible_actions():
    p, q = jnp.log(jnp.array([[1.0, 0, 0], [0.5, 0.5, 0]]))
    found = [d.exact(distance, p, q) for distance in (d.kl, d.reverse_kl, d.chi_squared, d.total_variation)]
    np.testing.assert_allclose(found, [np.log(2), np.inf, 1, 0.5], rtol=1e-6)


@each_distance
def test_sampled_and_dual_forms_reach_the_exact_value(distance, closed_form):
    ratio, truth = np.log(P / Q), closed_form(P, Q)
    assert d.sampled(distance, ratio[AT_P]) == pytest.approx(truth, rel=1e-4)
    assert d.sampled(distance, ratio[AT_P], ratio[AT_Q]) == pytest.approx(truth, rel=1e-4)
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-12, 12, 601)]))  # every witness of two actions
    best = d.dual(distance, grid[AT_P], grid[AT_Q]).max()
    assert truth - 1e-3 < best < truth + 1e-5


def test_the_sampled_kl_of_two_gaussians():
    p, q = nn.Normal(jnp.array([0.5, 0.0]), jnp.log(jnp.array([0.5, 1.0]))), nn.Normal(jnp.zeros(2), jnp.zeros(2))
    x, log_p = p.draw(jax.random.key(0), 100_000)
    assert p.kl(q) == pytest.approx(np.log(2) + 0.25 - 0.5)
    assert d.sampled(d.kl, log_p - q.log_prob(x)) == pytest.approx(np.log(2) - 0.25, abs=0.01)


def transport_cost(x, y, slack):
    n = len(x)
    sent, received = np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))
    return optimize.linprog(np.abs(x - y.T).ravel(), received, np.full(n, (1 + slack) / n), sent, np.full(n, 1 / n)).fun


@pytest.mark.parametrize("slack", [0.0, 1.0])
def test_a_witness_network_finds_the_cost_of_transport(slack):
    x, y = np.linspace(0.5, 1.5, 20)[:, None], np.linspace(-1, 1, 20)[:, None]
    distance, witness = d.relaxed_wasserstein(slack) if slack else d.wasserstein, nn.mlp((1,), (32, 32), 1)

    def step(learner, key):
        def loss(params):
            value = d.dual(distance, witness(params, x), witness(params, y))[0]
            slopes = d.gradient_penalty(key, lambda z: witness(params, z), x, y)
            return 100 * slopes - value, value

        return learner.minimize(loss, 2e-3)

    start = nn.Learner.create(witness.init(jax.random.key(0)))
    _, values = jax.lax.scan(step, start, jax.random.split(jax.random.key(1), 4000))
    assert values[-200:].mean() == pytest.approx(transport_cost(x, y, slack), rel=0.05)


def test_mmd_between_gaussians():
    """For unit Gaussians m apart and the kernel exp(-d^2 / 2), E k = exp(-m^2 / 6) / sqrt(3)."""
    x, y = np.random.default_rng(0).normal(size=(2, 4, 50_000, 1))
    within = 3**-0.5
    for shift in 0.0, 2.0:
        truth, arguments = 2 * within * (1 - np.exp(-(shift**2) / 6)), (x + shift, y, d.gaussian_kernel, 1.0)
        assert d.mmd_squared(*arguments, unbiased=True).mean() == pytest.approx(truth, abs=0.005)
        assert d.mmd_squared(*arguments).mean() == pytest.approx(truth + 2 * (1 - within) / 4, abs=0.005)
