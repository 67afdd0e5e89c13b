"""The formulas of off-policy evaluation. `jaxrl_offline.ope` takes a log through them to a verdict."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the closed-form estimators do not wait for Flax.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
