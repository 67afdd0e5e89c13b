"""A hash that tells one version of an outside agent from the next."""

import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from jaxrl_offline.agents.registry import BUILT_IN, Definition, name_of


def code_hash(agent: Definition) -> str | None:
    """The SHA-256 of its file, or without one of its compiled code. None for a built-in agent."""
    if name_of(agent) in BUILT_IN:
        return None
    file = Path(getattr(agent, "__file__", None) or "")
    if file.is_file():
        return hashlib.sha256(file.read_bytes()).hexdigest()
    return hashlib.sha256(repr(list(_contents(agent.make, agent.make.__module__, set()))).encode()).hexdigest()


def _contents(value: Any, home: str, visited: set[int]) -> Iterator[Any]:
    """What a function does, with the functions, classes and constants of its own module that it uses."""
    parts: list[Any] = []
    value = inspect.unwrap(value) if callable(value) and hasattr(value, "__wrapped__") else value
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif getattr(value, "__module__", None) == home and id(value) not in visited:
        visited.add(id(value))
        if isinstance(value, type):
            parts = [member for name, member in vars(value).items() if callable(member) and name[:2] != "__"]
            parts.append(vars(value).get("__call__"))
        elif isinstance(value, FunctionType):
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__code__, value.__defaults__, *enclosed, *(x for x in used if x is not None)]
    for part in parts:
        yield from _contents(part, home, visited)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
