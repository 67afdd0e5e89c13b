"""Convolution and pooling, in forms that stay fast inside a compiled loop."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn.precision import hidden_product


def convolve(images: Array, kernel: Array, stride: int = 1) -> Array:
    """Slides a square kernel (size, size, channels, filters) over images (batch, height, width, channels), unpadded."""
    # Inside a loop on a CPU, XLA's own convolution takes 8 times as long as outside one.
    return (as_product if jax.default_backend() == "cpu" else as_convolution)(images, kernel, stride)


def as_convolution(images: Array, kernel: Array, stride: int) -> Array:
    return jax.lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", None, None, ("NHWC", "HWIO", "NHWC"))


def as_product(images: Array, kernel: Array, stride: int) -> Array:
    """Computes the convolution as one matrix product. Each block of stride x stride pixels first becomes one pixel."""
    batch, height, width, channels = images.shape
    size, _, _, filters = kernel.shape
    rows, columns = ((side - size) // stride + 1 for side in (height, width))
    reach = -(-size // stride)

    def in_blocks(x: Array, down: int, across: int) -> Array:
        x = x[:, : down * stride, : across * stride]
        x = jnp.pad(x, ((0, 0), (0, down * stride - x.shape[1]), (0, across * stride - x.shape[2]), (0, 0)))
        x = x.reshape(x.shape[0], down, stride, across, stride * channels).swapaxes(2, 3)
        return x.reshape(x.shape[0], down, across, stride * stride * channels)

    blocks = in_blocks(images, rows + reach - 1, columns + reach - 1)
    weights = in_blocks(jnp.moveaxis(kernel, -1, 0), reach, reach).reshape(filters, -1).T
    shifted = [blocks[:, i : i + rows, j : j + columns] for i in range(reach) for j in range(reach)]
    patches = jnp.concatenate(shifted, axis=-1).reshape(batch * rows * columns, len(weights))
    return hidden_product(patches, weights).reshape(batch, rows, columns, filters)


def max_pool(images: Array) -> Array:
    """Takes the maximum of each 3 x 3 window at a stride of 2, padded so that the sides halve."""
    for axis in 1, 2:
        side = images.shape[axis]
        padding = [(side % 2, 1) if own == axis else (0, 0) for own in range(4)]
        padded = jnp.pad(images, padding, constant_values=-jnp.inf)
        first, second, third = (jax.lax.slice_in_dim(padded, i, i + side - 1 + side % 2, 2, axis) for i in range(3))
        images = jnp.maximum(jnp.maximum(first, second), third)
    return images
