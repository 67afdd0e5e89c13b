"""Fields of a config: each states its default, its valid range and whether it is traced."""

import dataclasses
import functools
import json
import math
import numbers
import operator
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from jaxrl_offline.errors import InputError, suggestion

__all__ = ["real", "resolve", "share_of_run", "static"]

T = TypeVar("T")

types_of: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)

_LIMITS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}


def real(default: T, **limits: float) -> T:
    """Declares a traced setting: runs that differ only in these share one compiled program.

    The limits are any of `above`, `at_least`, `below` and `at_most`.
    """
    return dataclasses.field(default=default, metadata={"pytree_node": True, "limits": limits})


def static(default: T, **limits: float) -> T:
    """Declares a setting that is fixed at compile time, such as a size or a choice of branch."""
    return dataclasses.field(default=default, metadata={"pytree_node": False, "limits": limits})


def share_of_run(share: float, at_most: float = math.inf, needs: str | None = None) -> int | None:
    """Declares a number of steps that is a share of the run's length unless it is set.

    It stays unset for as long as the setting that it `needs` is.
    """
    metadata = {"pytree_node": False, "limits": {"at_least": 0}, "share": (share, at_most), "needs": needs}
    return dataclasses.field(default=None, metadata=metadata)


def scheduled_fields(config: Any) -> list[dataclasses.Field]:
    """Returns the settings that are unset, and so depend on the run's length."""
    unset = [f for f in dataclasses.fields(config) if "share" in f.metadata and getattr(config, f.name) is None]
    return [f for f in unset if not f.metadata["needs"] or getattr(config, f.metadata["needs"])]


def resolve(config: T, steps: int) -> T:
    """Returns the config with every `share_of_run` setting turned into a number of steps."""
    shares = {field.name: field.metadata["share"] for field in scheduled_fields(config)}
    counts = {name: int(min(share * steps, at_most)) for name, (share, at_most) in shares.items()}
    return dataclasses.replace(config, **counts)  # type: ignore[type-var]


def to_json(config: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(config), default=lambda value: np.asarray(value).tolist()))


def from_json(kind: type[T], fields: dict[str, Any], source: str) -> T:
    """Builds a config from stored `fields`. Settings that were added since take their defaults."""
    try:
        return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})
    except TypeError as error:
        raise InputError(f"{source}: {error}") from None


def config_of(kind: type[T], given: T | dict[str, Any] | None) -> T:
    """Returns a checked config, given a config or a dict of its settings."""
    config = from_json(kind, given or {}, "config") if given is None or isinstance(given, dict) else given
    check(config)
    # Runs that are stacked need one type for each traced setting, so 1 becomes 1.0.
    kinds = types_of(kind)
    reals = {name: x for name, x in vars(config).items() if kinds[name] in (float, float | None) and x is not None}
    return dataclasses.replace(config, **{name: float(x) for name, x in reals.items()})  # type: ignore[type-var]


def is_traced(field: dataclasses.Field) -> bool:
    return field.metadata.get("pytree_node", True)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spell(value: Any) -> str:
    """Formats a value as --grid takes it: 0.5, 10, 256x256, true or none."""
    if isinstance(value, tuple | list):
        return "x".join(map(spell, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def parse(kind: Any, text: str) -> Any:
    """Reads a value as `spell` writes it. Raises ValueError with a sentence on what the type takes."""
    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if text.lower() == "none" and type(None) in parts else parse(parts[0], text)
    if origin is tuple:
        return tuple(parse(parts[0], part) for part in re.split(r"\s*x\s*|\s+", text, flags=re.IGNORECASE))
    if origin is Literal or kind is bool:
        choices = {spell(choice).lower(): choice for choice in parts or (True, False)}
        if text.lower() not in choices:
            raise ValueError(suggestion(text, choices))
        return choices[text.lower()]
    if kind not in (int, float):
        return text
    if not re.fullmatch(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?", text, re.IGNORECASE) or (
        kind is int and float(text) % 1
    ):
        raise ValueError(f"It takes {'whole ' * (kind is int)}numbers.")
    return kind(float(text))


def assignments(values: dict[str, Any]) -> list[str]:
    return [f"{flag(name)[2:]}={spell(value)}" for name, value in values.items()]


def check(config: Any) -> None:
    """Refuses a setting outside its range or its choices. Runs on the host, before tracing."""
    for field in dataclasses.fields(config):
        check_field(field, types_of(type(config))[field.name], getattr(config, field.name))


def check_field(field: dataclasses.Field, kind: Any, value: Any) -> None:
    if (choices := _choices(kind)) and value not in choices:
        listed = ", ".join(map(spell, choices))
        raise InputError(f"{flag(field.name)} must be one of {listed}, not {value!r}")
    if isinstance(value, tuple | list) and not value and field.default != ():
        raise InputError(f"{flag(field.name)} needs at least one value")
    if kind is int and not isinstance(value, numbers.Integral):
        raise InputError(f"{flag(field.name)} must be a whole number, not {value!r}")
    for item in value if isinstance(value, tuple | list) else [value]:
        if isinstance(item, numbers.Real):
            _check_number(field, float(item))


def _choices(kind: Any) -> tuple:
    """Returns the values of a `Literal`, which may be optional. Other types have none."""
    parts = typing.get_args(kind)
    if len(parts) == 2 and parts[1] is type(None) and (choices := _choices(parts[0])):
        return (*choices, None)
    return parts if typing.get_origin(kind) is Literal else ()


def _check_number(field: dataclasses.Field, number: float) -> None:
    if not math.isfinite(number):
        raise InputError(f"{flag(field.name)} must be finite, not {number}")
    for limit, bound in field.metadata.get("limits", {}).items():
        if not _LIMITS[limit](number, bound):
            raise InputError(f"{flag(field.name)} must be {limit.replace('_', ' ')} {bound}, not {number:g}")


def in_groups(keywords: dict[str, Any], *groups: Any) -> list[Any]:
    """Returns each group of settings with the keywords that are its fields, and refuses any other keyword."""
    known = [name for group in groups for name in vars(group)]
    for name in keywords.keys() - known:
        raise InputError(f"There is no setting {name!r}. {suggestion(name, known)}")
    return [with_keywords(group, {name: x for name, x in keywords.items() if name in vars(group)}) for group in groups]


def with_keywords(group: T, keywords: dict[str, Any]) -> T:
    """Returns a checked group of flags with these changed. A list, or a single name, will do for a tuple."""
    changes = {}
    for name, value in keywords.items():
        if name not in vars(group):
            raise InputError(f"There is no setting {name!r}. {suggestion(name, vars(group))}")
        if isinstance(getattr(group, name), tuple) and value is not None:
            value = as_tuple(value)
        changes[name] = value
    check(changed := dataclasses.replace(group, **changes))  # type: ignore[type-var]
    return changed


def as_tuple(given: Any) -> tuple:
    """Returns the values of a flag that takes several. A dict becomes NAME=VALUE for each item."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={value}" for name, value in given.items())
    return tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)
