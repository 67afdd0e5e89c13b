"""Off-policy evaluation, from a log to a verdict: is a policy better than the one that made the log?"""

import lazy_loader

# The names in __init__.pyi load on first use, so that a bandit log does not wait for Flax.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
