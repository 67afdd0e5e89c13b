"""Logged data: the `Dataset`, operations on it, and the samplers that draw batches from it."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the data tools do not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
