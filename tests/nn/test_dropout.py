import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl_offline.nn.dropout import dropped


def masks(rate, keys=200, shape=(32, 64)):
    consecutive = jax.vmap(jax.random.key)(jnp.arange(keys))
    return np.array(jax.vmap(lambda key: dropped(key, jnp.ones(shape), rate))(consecutive))


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_the_share_dropped_is_the_rate_and_the_rest_is_scaled_up(rate):
    found = masks(rate)
    assert stats.binomtest(int((found == 0).sum()), found.size, rate).pvalue > 0.001
    np.testing.assert_allclose(found[found != 0], 1 / (1 - rate), rtol=1e-6)


def test_a_rate_of_zero_drops_nothing():
    assert (masks(0.0) == 1).all()


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_keys_rows_and_units_are_independent(axis):
    signs = np.moveaxis(masks(0.5) - 1, axis, 0)
    signs = signs.reshape(len(signs), -1)
    z = (signs @ signs.T)[np.triu_indices(len(signs), 1)] / np.sqrt(signs.shape[1])
    assert abs(z).max() < 5
    assert z.std() == pytest.approx(1, abs=4 / np.sqrt(2 * len(z)))


def test_the_gradient_has_the_same_mask():
    key = jax.random.key(0)
    x = jnp.ones((8, 16))
    np.testing.assert_array_equal(jax.grad(lambda x: dropped(key, x, 0.25).sum())(x), dropped(key, x, 0.25))
