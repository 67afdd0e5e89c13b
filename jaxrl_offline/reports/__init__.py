"""Tables, plots and pages."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=["comparison"])
