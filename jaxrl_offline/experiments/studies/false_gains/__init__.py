"""Whether the commands call a policy better where it is not, and whether they find a gain that is real."""

import collections
import dataclasses
import json
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.experiments.studies.commands import Main, printed
from jaxrl_offline.experiments.studies.false_gains import control, episodic, leaks, one_step, trained
from jaxrl_offline.experiments.studies.false_gains.world import World, holds
from jaxrl_offline.settings import static

WORLDS: dict[str, World] = one_step.WORLDS | episodic.WORLDS | control.WORLDS | trained.WORLDS | leaks.WORLDS


@dataclasses.dataclass(frozen=True)
class Settings:
    """How often the commands say better, in worlds with no gain and in their twins with a real one."""

    worlds: tuple[str, ...] = tuple(WORLDS)
    """The worlds to run."""
    logs: int | None = static(None, at_least=1)
    """Logs of each world, and as many of its twin. Unset: 200, or 50 where a network is trained."""
    seed: int = static(0, at_least=0)


class _Result(NamedTuple):
    better: bool
    untrusted: bool
    oracle: bool
    error: float
    held: dict[str, bool]


def _judged(main: Main, world: World, rng: np.random.Generator, real: bool) -> _Result:
    with tempfile.TemporaryDirectory() as folder:
        trial = world.write(Path(folder), rng, real)
        *preparing, judging = trial.commands
        for command in preparing:
            printed(main, command)
        answer = json.loads(printed(main, [*judging, "--json"]))
        gain = answer["verdict_details"]["gain"]
        truth = trial.true_gain(answer)
        return _Result(
            better=answer["verdict"] == "better",
            untrusted=answer["verdict"] == "untrusted",
            oracle=trial.oracle_says_better(answer),
            error=np.nan if gain["value"] is None else gain["value"] - truth,
            held={"gain": holds(gain, truth), **trial.held(answer)},
        )


def _results(main: Main, name: str, settings: Settings, real: bool) -> list[_Result]:
    world = WORLDS[name]
    # Seeded by name, so that a world's logs do not depend on which others run.
    key = [settings.seed, zlib.crc32(name.encode()), real]
    logs = settings.logs or world.logs
    results = []
    with progress_bar(f"{name}{', twin' * real}", 0, logs, sys.stderr.isatty(), "logs") as advance:
        for log in range(logs):
            results.append(_judged(main, world, np.random.default_rng([*key, log]), real))
            advance(1)
    return results


def _verdict_row(name: str, without: list[_Result], twin: list[_Result]) -> dict[str, Any]:
    found = np.mean([x.better for x in twin])
    oracle = np.mean([x.oracle for x in twin])
    errors = np.array([x.error for x in without])
    return {
        "world": name,
        "logs": len(without),
        "false better": np.mean([x.better for x in without]),
        "oracle's false better": np.mean([x.oracle for x in without]),
        "bias in deviations": round(np.nanmean(errors) / (np.nanstd(errors) or np.nan), 2),
        "twin found": found,
        "oracle found": oracle,
        "found / oracle": round(found / oracle, 2) if oracle else None,
        "untrusted": np.mean([x.untrusted for x in without + twin]),
    }


def _coverage_rows(results: dict[str, list[_Result]]) -> Rows:
    shares = {}
    for name, own in results.items():
        held = collections.defaultdict(list)
        for kind, hit in (pair for result in own for pair in result.held.items()):
            held[kind].append(hit)
        shares[name] = {kind: np.mean(hits) for kind, hits in held.items()}
    kinds = dict.fromkeys(kind for own in shares.values() for kind in own)
    return [{"world": name} | kinds | own for name, own in shares.items()]


def run(settings: Settings, main: Main) -> Report:
    for name in settings.worlds:
        if name not in WORLDS:
            raise InputError(f"There is no world {name!r}. {suggestion(name, WORLDS)}")
    pairs = {name: [_results(main, name, settings, real) for real in (False, True)] for name in settings.worlds}
    verdicts = [_verdict_row(name, *pair) for name, pair in pairs.items()]
    coverage = _coverage_rows({name: without + twin for name, (without, twin) in pairs.items()})

    def draw(panels: Any) -> None:
        shown = {"false better": 0.05, "found / oracle": 0.8, "gain": 0.95}
        titles = "better, with no gain", "gains found, against the oracle", "coverage of the gain"
        for axes, rows, (name, target), title in zip(
            panels, (verdicts, verdicts, coverage), shown.items(), titles, strict=True
        ):
            axes.plot(np.array(column(rows, name), float), column(rows, "world"), "o")
            axes.axvline(target, color="0.7", zorder=0)
            axes.set(title=title, ylim=(len(rows) - 0.5, -0.5))
            axes.label_outer()

    notes = [
        *(f"{name}: {WORLDS[name].summary}." for name in pairs),
        "The oracle knows the true models, but has only the log. Bias is that of the reported gain, with no real one.",
        "Coverage is over a world and its twin. A dash is an interval that is not printed.",
    ]
    return Report({"Verdicts": verdicts, "Coverage of 95% intervals": coverage}, notes, draw, panels=3)
