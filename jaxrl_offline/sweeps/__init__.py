"""Many settings, seeds and datasets as a few compiled programs, on this machine or a cluster."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `train --help` does not wait for the training loop.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
