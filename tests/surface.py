"""The public surface as plain data: each name in an `__all__`, its arguments and members, and each command's flags."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re

from jaxrl_offline.cli import main

POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


def arguments(function):
    """Each argument as [name, can be given by position, default]. A default that is no plain value is `...`."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        plain = isinstance(value, str | int | float | tuple | None)
        return repr(value) if plain and "0x" not in repr(value) else "..."

    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        [stars[x.kind], False, "..."] if x.kind in stars else [x.name, x.kind in POSITIONAL, default(x.default)]
        for x in parameters
    ]


def names_in(module_name):
    """Each public name, and each public member of a class as Class.member, with its arguments."""
    module = importlib.import_module(module_name)
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        own = getattr(value, "__module__", "").startswith("jaxrl_offline")
        found[name] = arguments(value) if own and callable(value) else []
        if own and inspect.isclass(value):
            fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            for member in [*sorted({*dir(value), *fields} - {*dir(Exception), *dir(tuple)}), "__call__"]:
                if not member.startswith("_") or member in vars(value).keys() & {"__call__"}:
                    attribute = getattr(value, member, None)
                    found[f"{name}.{member}"] = arguments(attribute) if inspect.isroutine(attribute) else []
    return found


def flags_of(command):
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text.getvalue())
    return sorted(set(re.findall(r"(?:^[│ ] |, )(--[a-z][a-z0-9-]*)", plain, re.MULTILINE)))
