"""A stock agent takes its discount and its weights from the batch, so any sampler of transitions suits it."""

import jax
import numpy as np
import pytest

from jaxrl_offline import settings
from jaxrl_offline.agents import Batch, Spec, registry

pytestmark = pytest.mark.quick_compilation


@pytest.mark.parametrize("name", ["cql", "iql", "td3bc"])
def test_the_bellman_error_follows_each_rows_discount_and_weight(name):
    definition = registry.find(name)
    agent = definition.make(settings.resolve(definition.Config(hidden=(3,)), 10), Spec(2, 1))
    state = jax.jit(agent.init)(jax.random.key(0))
    observation, following = np.float32(np.random.default_rng(0).normal(size=(2, 4, 2)))
    action, reward, zeros = np.full((4, 1), 0.3, "f"), np.float32([1, -2, 3, 5]), np.zeros(4, "f")
    batch = Batch(observation, action, reward, following, zeros, discount=zeros, weight=np.float32([1, 0, 1, 0]))

    error = jax.jit(lambda batch: agent.update(jax.random.key(0), state, batch)[1]["critic/td_error"])(batch)
    q = agent.q_values(state, observation, action)
    assert float(error) == pytest.approx(np.mean(batch.weight * np.square(np.asarray(q) - reward)), rel=1e-3)
