"""Running the commands from the experiments that test them."""

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any

Main = Callable[[Sequence[str]], int]
"""Runs a command of jaxrl-offline and returns its status."""


def printed(main: Main, command: Sequence[Any]) -> str:
    output = io.StringIO()
    errors = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = main([str(word) for word in command])
    if status == 130:
        raise KeyboardInterrupt
    if status:
        raise RuntimeError(f"jaxrl-offline {' '.join(map(str, command))} failed: {errors.getvalue()}")
    return output.getvalue()
