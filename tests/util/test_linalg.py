"""On a CPU no program hands LAPACK a batch of matrices, which can hang it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

from jaxrl_offline import linear
from jaxrl_offline._util import linalg
from jaxrl_offline.agents import cql
from jaxrl_offline.estimators import duality

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(20, 3))
LABEL = np.arange(20) % 2
POLICY = np.full((2, 2), 0.5)
ORTHOGONAL = cql.make(cql.Config(hidden=(8,), weight_init="orthogonal", output_gain=0.01), oracle.SPEC)


def system(number):
    return linear.System(number * FEATURES, FEATURES, LABEL, np.ones(20))


PROGRAMS = {
    "orthogonal start": lambda number: ORTHOGONAL.init(jax.random.key(number)),
    "eigenvalues": lambda number: linalg.eigh(number * FEATURES.T @ FEATURES),
    "exact values": lambda number: linear.policy_evaluation(np.full((2, 2, 2), 0.5), POLICY, POLICY, 1 / number),
    "regression": lambda number: linear.bellman_residual(system(number), 0.9),
    "tabular ratios": lambda number: duality.tabular_ratios(LABEL, LABEL, LABEL, 0 * LABEL, LABEL, POLICY, 1 / number),
    "linear ratios": lambda number: duality.linear_ratios(system(number), FEATURES[0], 0.9),
}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU calls LAPACK")
@pytest.mark.parametrize("name", PROGRAMS)
def test_lapack_gets_single_matrices_even_in_a_stack(name):
    text = jax.jit(jax.vmap(PROGRAMS[name])).lower(np.array([2, 3])).as_text()
    first_operands = re.findall(r"custom_call @lapack_.* : \(tensor<(\w+)>", text)
    assert {shape.count("x") for shape in first_operands} == {2}


def test_stacked_solutions_and_their_gradients_are_numpys():
    matrices = np.random.default_rng(1).normal(size=(2, 4, 3, 3)) + 4 * np.eye(3)
    ones = np.ones(3)

    def solutions(right_side):
        return jax.vmap(jax.vmap(lambda matrix: linalg.solve(matrix, right_side)))(matrices)

    inverses = np.linalg.inv(matrices)
    np.testing.assert_allclose(solutions(ones), inverses @ ones, atol=1e-5)
    gradient = jax.grad(lambda right_side: jnp.sum(solutions(right_side)))(ones)
    np.testing.assert_allclose(gradient, inverses.sum(axis=(0, 1, 2)), atol=1e-5)
