"""The settings that a sweep tries: a grid, random draws from ranges, or every pair of the two."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.runs.options import Options, Sweepable

MAX_RUNS = 20_000


@dataclasses.dataclass(frozen=True)
class Search:
    """The settings to try, by the names of an agent's settings or of preprocessing and fine-tuning options.

    Values may be text, as on the command line.
    """

    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    random: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    """For each name (low, high), or ("log", low, high) to draw evenly on a log scale."""
    trials: int = 10
    """The number of random draws. Raising it keeps the earlier ones."""
    seed: int = 0

    @classmethod
    def parse(cls, grid: Iterable[str] = (), random: Iterable[str] = (), trials: int = 10, seed: int = 0) -> "Search":
        """Parses the words after --grid (NAME=V1,V2) and after --random (NAME=LOW:HIGH or NAME=log:LOW:HIGH)."""
        return cls(_assignments("--grid", grid, ","), _assignments("--random", random, ":"), trials, seed)

    def points(self, config: Any, runs_each: int = 1) -> list[dict[str, Any]]:
        """Returns each distinct choice of values for the swept fields of `config`."""
        names = [_field(name, config) for name in (*self.grid, *self.random)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{settings.flag(twice[0])} is swept twice")
        if self.trials < 1 or self.seed < 0:
            raise InputError("--trials must be at least 1, and --search-seed at least 0")
        lists = [[x] if isinstance(x, str) or not isinstance(x, Iterable) else list(x) for x in self.grid.values()]
        count = runs_each * math.prod(map(len, lists)) * (self.trials if self.random else 1)
        if not 0 < count <= MAX_RUNS:
            raise InputError(f"A sweep has 1 to {MAX_RUNS:,} runs, and this one has {count:,}")
        axes = [[_value(config, name, x) for x in values] for name, values in zip(names, lists, strict=False)]
        ranges = zip(names[len(axes) :], self.random.values(), strict=True)
        draws = list(zip(*(self._draws(config, name, ends) for name, ends in ranges), strict=True)) or [()]
        choices = dict.fromkeys(cell + draw for cell in itertools.product(*axes) for draw in draws)
        return [dict(zip(names, choice, strict=True)) for choice in choices]

    def _draws(self, config: Any, name: str, ends: Sequence[Any]) -> list[Any]:
        log = str(ends[0]).lower() == "log"
        place = f"--random {settings.flag(name)[2:]}"
        ends = [_value(config, name, end) for end in ends[log:]]
        if len(ends) != 2 or any(type(end) not in (int, float) for end in ends):
            raise InputError(f"{place} takes LOW:HIGH or log:LOW:HIGH of a number. For a list of values use --grid")
        low, high = ends
        if not low < high or (log and low <= 0):
            raise InputError(f"{place}: LOW must be below HIGH{', and above 0 on a log scale' if log else ''}")
        # A stream for each name, so that sweeping one more setting leaves the others' draws alone.
        share = np.random.default_rng([self.seed, zlib.crc32(name.encode())]).random(self.trials)
        top = high + isinstance(high, int)
        draws = low * (top / low) ** share if log else low + (top - low) * share
        return [int(x) if isinstance(high, int) else min(max(float(f"{x:.5g}"), low), high) for x in draws]


def _assignments(flag: str, words: Iterable[str], separator: str) -> dict[str, list[str]]:
    parsed = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise InputError(f"{flag} takes {'NAME=V1,V2' if separator == ',' else 'NAME=LOW:HIGH'}, not {word!r}")
        if name in parsed:
            raise InputError(f"{flag} {name} is swept twice")
        parsed[name] = values.strip().removesuffix(separator).split(separator)
    return parsed


def _field(typed: str, config: Any) -> str:
    name = typed.strip().lstrip("-").lower().replace("-", "_")
    known = {x.lower(): x for x in vars(Sweepable()) | vars(config)}
    if name in known:
        return known[name]
    if of_run := {name, f"{name}s"} & {"data", *vars(Options())}:
        raise InputError(f"{typed} is not a setting of the agent, so it cannot be swept. Use {settings.flag(*of_run)}")
    flags = [settings.flag(field)[2:] for field in vars(config)]
    raise InputError(f"This agent has no setting {typed!r}. {suggestion(settings.flag(name)[2:], flags)}")


def _value(config: Any, name: str, given: Any) -> Any:
    config = config if name in vars(config) else Sweepable()
    kind = settings.types_of(type(config))[name]
    try:
        value = settings.parse(kind, settings.spell(given).strip())
    except ValueError as error:
        raise InputError(f"{settings.flag(name)} cannot be {given!r}. {error} Put commas between choices.") from None
    settings.check(dataclasses.replace(config, **{name: value}))
    return value
