"""The error that users' input raises, and helpers that word it."""

import difflib
import importlib.util
from collections.abc import Iterable


class InputError(ValueError):
    """Raised for data, settings or a path that cannot be used. The message is written for the user."""


class LostHostError(ConnectionError):
    """Raised when another host of a data-parallel run has ended."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known name, or else lists all of them."""
    known = list(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def first_line(error: Exception) -> str:
    """Shortens another library's error message to fit in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def require_extra(module: str, extra: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{purpose} needs the {extra} extra: pip install 'jaxrl-offline[{extra}]'")
