"""The command as a process of its own, which may change what a library must leave alone."""

import gc
import os
import sys

from jaxrl_offline._util import compilation_cache
from jaxrl_offline.cli import main


def run() -> None:
    compilation_cache.turn_on()
    # Importing and tracing make many objects and little garbage, so searching them, also on exit, is time lost.
    gc.set_threshold(200_000)
    status = main()
    if status > 1 and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(status)  # at an ordinary exit JAX would wait five minutes for the other hosts
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
