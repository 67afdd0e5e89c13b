"""The convolution that suits a CPU's loop is XLA's own, and the encoders have their papers' sizes."""

import flax.linen as linen
import jax
import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline.nn import convolution, encoders

pytestmark = pytest.mark.quick_compilation


@pytest.mark.parametrize(
    ("size", "stride", "height", "width"), [(8, 4, 23, 20), (4, 2, 9, 10), (3, 2, 8, 7), (3, 1, 3, 5)]
)
def test_the_product_and_its_gradients_are_the_convolutions(size, stride, height, width, rng):
    images = rng.normal(size=(2, height, width, 3)).astype(np.float32)
    kernel = rng.normal(size=(size, size, 3, 4)).astype(np.float32)

    def with_gradients(convolve):
        output, back = jax.vjp(lambda *x: convolve(*x, stride), images, kernel)
        return output, *back(output)

    both = jax.jit(lambda: (with_gradients(convolution.as_product), with_gradients(convolution.as_convolution)))()
    for ours, theirs in zip(*both, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def test_pooling_is_flaxs(rng):
    for sides in (8, 7), (1, 2):
        images = rng.normal(size=(2, *sides, 3)).astype(np.float32)
        np.testing.assert_array_equal(
            jax.jit(convolution.max_pool)(images), linen.max_pool(images, (3, 3), (2, 2), "SAME")
        )


@pytest.mark.parametrize(
    ("name", "shape", "features", "weights"),
    [
        ("nature", (84, 84, 4), 3136, 8 * 8 * 4 * 32 + 4 * 4 * 32 * 64 + 9 * 64 * 64),
        ("drq", (84, 84, 9), 50, 9 * 9 * 32 + 3 * 9 * 32 * 32 + 32 * 35 * 35 * 50),
        ("impala", (64, 64, 3), 512, 9 * (3 * 16 + 2 * 16 * 16 + 16 * 32 + 5 * 32 * 32) + 8 * 8 * 32 * 512),
        ("minatar", (10, 10, 4), 1024, 9 * 4 * 16),
    ],
)
def test_the_sizes_are_the_published_ones(name, shape, features, weights):
    network, size = encoders.encoder(name, shape)
    params = jax.eval_shape(network.init, jax.random.key(0))
    assert (size, sum(x.size for x in jax.tree.leaves(params) if x.ndim > 1)) == (features, weights)


def test_an_image_that_is_too_small_is_refused():
    assert encoders.encoder("nature", (36, 36, 1))[1] == 64
    with pytest.raises(jo.InputError, match="at least 36 x 36, not 35 x 84"):
        encoders.encoder("nature", (35, 84, 1))
