"""A hash that identifies the version of a user-defined agent's code."""

import ast
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from jaxrl_offline.agents.registry import BUILT_IN, Definition, name_of


def code_hash(agent: Definition) -> str | None:
    """Returns the SHA-256 of an agent's files without their comments, or None for a built-in agent.

    An agent that has no file is hashed by its compiled code.
    """
    if name_of(agent) in BUILT_IN:
        return None
    code = [_without_comments(file) for _, file in sorted(files_of(agent).items())]
    return hashlib.sha256(repr(code or list(_contents(agent.make, agent.make.__module__, set()))).encode()).hexdigest()


def files_of(agent: Definition) -> dict[Path, Path]:
    """Returns the agent's file and then the neighbouring files that it imports, keyed by their relative paths."""
    file = Path(getattr(agent, "__file__", None) or "").absolute()
    if name_of(agent) in BUILT_IN or not file.is_file():
        return {}
    root = file.parents[(agent.__package__ or "").count(".") + bool(agent.__package__)]
    found = [file]
    for known in found:
        found += [other for other in dict.fromkeys(_imported_by(known, root)) if other not in found]
    return {own.relative_to(root): own for own in found if own.is_relative_to(root)}


def _imported_by(file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)
        for alias in node.names:
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            place = file.parents[level - 1] if level else root
            for part in parts if parts[0] != "jaxrl_offline" else ():
                place = place / part
                yield from filter(Path.is_file, (place.with_name(f"{part}.py"), place / "__init__.py"))


def _without_comments(file: Path) -> str:
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [x for x in body if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant))]
    return ast.unparse(tree)


def _contents(value: Any, home: str, visited: set[int]) -> Iterator[Any]:
    """Describes a function's code, with the functions, classes and constants of its own module that it uses."""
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
