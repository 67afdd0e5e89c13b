"""A hash that identifies the version of a user-defined agent's code."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from jaxrl_offline.agents import own_code
from jaxrl_offline.agents.registry import BUILT_IN, Definition, name_of


def code_hash(agent: Definition) -> str | None:
    """Returns the SHA-256 of an agent's files without their comments, or None for a built-in agent.

    An agent that has no file is hashed by its compiled code.
    """
    if name_of(agent) in BUILT_IN:
        return None
    code = [_without_comments(source) for _, source in sorted(sources_of(agent).items())]
    return hashlib.sha256(repr(code or list(_contents(agent.make, agent.make.__module__, set()))).encode()).hexdigest()


def sources_of(agent: Definition) -> dict[Path, bytes]:
    """Returns the agent's own file and then those that it imports, or none if it is built in or is no module."""
    return own_code.sources_of(agent) if isinstance(agent, ModuleType) and name_of(agent) not in BUILT_IN else {}


def _without_comments(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [x for x in body if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant))]
    return ast.unparse(tree)


def _contents(value: Any, home: str, visited: set[int]) -> Iterator[Any]:
    """Describes a function's code with all that it uses. A library's functions count by their names alone."""
    value = inspect.unwrap(value) if callable(value) and hasattr(value, "__wrapped__") else value
    if isinstance(value, str | bytes | int | float | None):
        yield value
        return
    if isinstance(value, np.generic) or (hasattr(value, "__array__") and not isinstance(value, type)):
        yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        return
    if isinstance(value, type | FunctionType) and not _is_own(value, home):
        yield value.__name__
    if not isinstance(value, tuple):
        if id(value) in visited:
            return
        visited.add(id(value))
    for part in _parts_of(value, home):
        yield from _contents(part, home, visited)


def _is_own(value: Any, home: str) -> bool:
    return value.__module__ == home or own_code.is_own(sys.modules.get(value.__module__))


def _parts_of(value: Any, home: str) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return [x for pair in value.items() for x in pair]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        if not _is_own(value, home):
            return enclosed if "<locals>" in value.__qualname__ else []  # the arguments of a factory, as of optax's
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *enclosed, *_globals_of(value)]
    if isinstance(value, type):
        members = vars(value).items() if _is_own(value, home) else ()
        return [
            member for name, member in members if name[:1] != "_" or name == "__call__" or _is_private(name, member)
        ]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if _is_own(type(value), home):
        return [type(value), getattr(value, "__dict__", None)]
    return [getattr(value, "__name__", None)]


def _is_private(name: str, member: Any) -> bool:
    """Tells a user's private methods from what Python and Flax add to a class."""
    return name[:2] != "__" and callable(member)


def _globals_of(function: FunctionType) -> Iterator[Any]:
    names = list(_names(function.__code__))
    for used in (function.__globals__[name] for name in names if name in function.__globals__):
        yield used
        if isinstance(used, ModuleType) and own_code.is_own(used):
            yield from (vars(used)[name] for name in names if name in vars(used))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
