"""The command as a process of its own, which may change what a library must leave alone."""

import contextlib
import gc
import os
import sys

from jaxrl_offline import files
from jaxrl_offline.cli import main


def run() -> None:
    _keep_compiled_programs()
    # Importing and tracing make many objects and little garbage, so searching them, also on exit, is time lost.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def _keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, unless JAX_ENABLE_COMPILATION_CACHE is false. JAX's own variables win."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = files.cache_folder() / "compiled"
    with contextlib.suppress(OSError):  # a home that cannot be written to only costs time
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))


if __name__ == "__main__":
    run()
