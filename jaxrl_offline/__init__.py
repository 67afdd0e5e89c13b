"""Offline reinforcement learning and off-policy evaluation as pure JAX functions."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `--help` and the data tools do not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
