"""Parsing a command's flags and printing its results."""

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tyro

from jaxrl_offline._util import files

T = TypeVar("T")

_LISTS = "--cost", "--budget", "--context", "--categorical", "--candidates"


def parse(arguments: Callable[..., T], command: str, args: Sequence[str], description: str | None = None) -> T:
    config = (tyro.conf.OmitArgPrefixes,)
    flags = tyro.cli(
        arguments, prog=f"jaxrl-offline {command}", args=merged(args), description=description, config=config
    )
    return _with_homes(flags)


def merged(args: Sequence[str]) -> list[str]:
    """Joins the values of a repeated flag, as in --cost a=1 --cost b=2, of which only the last would count."""
    groups: list[list[str]] = [[]]
    lists: dict[str, list[str]] = {}
    current = groups[0]
    for arg in args:
        flag, _, value = arg.partition("=")
        if not arg.startswith("--"):
            current.append(arg)
        elif flag in lists:
            current = lists[flag]
            current += filter(None, [value])
        elif flag in _LISTS or flag.endswith("-columns"):
            groups.append(current := lists.setdefault(flag, [flag, *filter(None, [value])]))
        else:
            groups.append(current := [arg])
    return [arg for group in groups for arg in group]


def _with_homes(value: Any) -> Any:
    """Expands the ~ in --out=~/file, which a shell leaves alone, before any path is checked."""
    if isinstance(value, Path):
        return files.path(value)
    if type(value) is tuple:
        return tuple(map(_with_homes, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        expanded = {name: _with_homes(own) for name, own in vars(value).items()}
        changed = {name: own for name, own in expanded.items() if own != getattr(value, name)}
        return dataclasses.replace(value, **changed) if changed else value
    return value


def with_groups(base: type, **groups: Any) -> type:
    """Makes a dataclass with the fields of `base` and more groups of flags. A group's instance gives its defaults."""
    fields: list[Any] = [(name, x) if isinstance(x, type) else (name, type(x), x) for name, x in groups.items()]
    return dataclasses.make_dataclass("Arguments", fields, bases=(base,), frozen=True, kw_only=True)


def without(group: type, names: set[str]) -> type:
    """Returns a dataclass whose fields of these names keep their defaults and have no flags."""
    hidden = [
        (x.name, Annotated[Any, tyro.conf.Suppress], x.default) for x in dataclasses.fields(group) if x.name in names
    ]
    return dataclasses.make_dataclass(group.__name__, hidden, bases=(group,), frozen=True, kw_only=True)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(_without_nan(content), default=lambda scalar: scalar.item()))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
