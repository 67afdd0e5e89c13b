"""Double precision for a block of code, since JAX's global switch belongs to the user."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Double precision on the CPU, for the analyses that run on the host."""
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        yield
