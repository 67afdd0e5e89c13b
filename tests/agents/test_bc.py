"""Behaviour cloning's losses match plain float64 loops."""

import numpy as np
import pytest
from oracle import mlp, one_update

from jaxrl_offline.agents import bc

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_a_stochastic_clone_maximises_the_likelihood():
    update = one_update(bc, stochastic=True)
    update.expect_cloning_gradient("actor")


def test_bc():
    update = one_update(bc)

    def loss(params):
        return np.mean([(np.tanh(mlp(params, s)) - a) ** 2 for _, (s, a, *_) in update.rows])

    update.expect("actor/loss", loss(update.before.actor.params))
    update.expect_gradient("actor", loss)
