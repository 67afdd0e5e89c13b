"""The compiled training loop, and what drives it."""

import lazy_loader

# The names in __init__.pyi load on first use, so that training does not wait for the estimators.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
