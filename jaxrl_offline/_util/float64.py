"""Double precision for a block of code, since JAX's global switch belongs to the user."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Switches to double precision on the CPU, for the analyses that run on the host."""
    try:
        device = jax.devices("cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        device = jax.local_devices()[0]
    with jax.enable_x64(), jax.default_device(device):
        yield
