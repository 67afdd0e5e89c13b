"""All that `ope policy` does, as one function: from stored runs, rules and a log to a ranking and a verdict."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from jaxrl_offline import dynamics, settings
from jaxrl_offline._util import files
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.columns.names import label, normal_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import fqe
from jaxrl_offline.estimators.duality import VariantName
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.io.sources import Source
from jaxrl_offline.ope.policy import baseline
from jaxrl_offline.ope.policy.candidates import Steps, gather
from jaxrl_offline.ope.policy.comparing import Ranking
from jaxrl_offline.ope.policy.logs import Log, read_log
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.ope.policy.ranking import rank_policies
from jaxrl_offline.ope.policy.rules import rules_in
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.settings import static


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What is judged, and by which estimator."""

    candidates: tuple[str, ...] = ()
    """Columns of a step table that each hold one rule's actions, with * as a wildcard."""
    baseline: str | None = None
    """Compare with this in place of the logging policy: a run, a rule, a column, or one action that is always taken."""
    cost: tuple[str, ...] = ()
    """In a one-step log, ACTION=X for each action that has a cost, in the reward's units. Unset: the runs' own."""
    horizon: int | Literal["unlimited"] | None = None
    """Count this many steps from each episode's start. Unset: unlimited, if the logged steps give the same verdict."""
    assume_unseen: bool = False
    """Vouch that runs with no record of their training data never saw these episodes."""
    estimator: Method = "auto"
    """auto takes weighted DR if the importance weights are reliable, or else direct, which is a model or FQE."""
    dice: VariantName = "best"
    """The objective that gives the ratios of dice and drl: BestDICE's, DualDICE's or GradientDICE's."""
    smoothing: float = 0.0
    """Judge continuous policies with this much noise, as a share of half the action range, to give them a density."""
    stochastic: bool = False
    """Judge discrete policies as they would sample from their probabilities, not by their likeliest action."""
    fits: int = static(4, at_least=3, at_most=100)
    """Cross-fitting folds of episodes. Each policy gets one Q-network for each fold, fitted without it."""
    dynamics_file: Path | None = None
    """Store the model of the dynamics in this .npz file, or take it from there if it exists."""
    dynamics_members: int = static(dynamics.Config.members, at_least=3, at_most=100)
    """Networks in the ensemble of the dynamics model."""
    dynamics_hidden: tuple[int, ...] = static(dynamics.Config.hidden, at_least=1)
    """Widths of the hidden layers of each dynamics network."""
    dynamics_steps: int | None = static(None, at_least=25)
    """Most gradient steps for each dynamics network. Unset: 30 passes over the data, but from 3,000 to 100,000."""
    agent: Path | None = None
    """The file of the runs' agent, if it is not built in."""


def judge_policies(
    runs: str | os.PathLike | Iterable[str | os.PathLike | RunFolder] = (),
    data: Source = None,
    *,
    rules: Mapping[str, Any] | None = None,
    step: int | Steps = None,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
    **flags: Any,
) -> Ranking:
    """Ranks stored runs and rules from logged episodes, and judges the best against the logging policy.

    `runs` are runs, folders of runs, and .py files of rules. `rules` names further functions of observations. `data` is
    anything that `load_dataset` takes, and by default is the runs' own. Episodes that trained a run are left out, or
    else void its verdict. `step` chooses among the policies that the runs kept. Every other flag of `ope policy`, such
    as `horizon`, `discount`, `estimator` or `cluster`, is a keyword.
    """
    chosen, q_network, reading = settings.in_groups(flags, Settings(), fqe.Config(), Reading())
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    folders, written = _runs_and_rules(paths)
    written = dict(rules or {}) | written
    given = None if chosen.baseline is None else str(chosen.baseline)
    if given and _is_policy_file(given):
        its_runs, its_rules = _runs_and_rules([given])
        folders += [x for x in its_runs if x.path.resolve() not in {own.path.resolve() for own in folders}]
        written |= {} if baseline.among(given, written) else its_rules

    log = read_log(folders, data, reading, chosen.candidates)
    if given and not (_is_policy_file(given) or "@" in given or baseline.among(given, log.columns | written)):
        if constant := baseline.always(given, log.data):
            [given] = constant
            written |= constant
        else:
            log = _with_column(given, folders, data, reading, chosen.candidates)
    steps = [step] if isinstance(step, int) else step
    found = gather(
        folders, log.data, chosen.agent, chosen.stochastic, steps, log.columns | written, chosen.assume_unseen
    )
    ranking = rank_policies(
        found.policies,
        found.data,
        q_network,
        estimator=chosen.estimator,
        smoothing=chosen.smoothing,
        fits=chosen.fits,
        confidence=confidence,
        seed=seed,
        horizon=chosen.horizon,
        warnings=found.warnings,
        dice=chosen.dice,
        dynamics=dynamics.Config(chosen.dynamics_members, chosen.dynamics_hidden, chosen.dynamics_steps),
        dynamics_file=chosen.dynamics_file,
        progress=progress,
        baseline=given and (baseline.among(given, found.policies) or given),
        cost=_costs(chosen.cost, folders, found.data),
    )
    return dataclasses.replace(ranking, notes=(*ranking.notes, *found.notes, *log.notes))


def _runs_and_rules(paths: Iterable[str | os.PathLike | RunFolder]) -> tuple[list[RunFolder], dict[str, Any]]:
    folders = []
    rules: dict[str, Any] = {}
    for path in paths:
        if isinstance(path, RunFolder):
            folders.append(path)
        elif files.path(path).suffix == ".py":
            rules |= rules_in(files.path(path))
        else:
            folders += find_runs(path)
    return folders, rules


def _is_policy_file(name: str) -> bool:
    path = files.path(name)
    return path.is_dir() or (path.suffix == ".py" and path.is_file())


def _with_column(name: str, folders: list[RunFolder], data: Source, reading: Reading, columns: Sequence[str]) -> Log:
    try:
        return read_log(folders, data, reading, [*columns, name])
    except InputError as error:
        if "--candidates" in str(error):
            raise InputError(f"--baseline {name} is no run, rule, column or action") from None
        raise


def _costs(given: tuple[str, ...], folders: Sequence[RunFolder], data: Dataset) -> tuple[str, ...]:
    """Returns the given costs, and for the other actions those that the runs were trained with."""

    def by_action(items: Iterable[str]) -> dict[str, str]:
        return {label(item.rpartition("=")[0]): item for item in items}

    named = by_action(given)
    records = [folder.record for folder in folders if folder.record.is_built_in and folder.record.config.get("cost")]
    inherited: dict[str, str] = {}
    for record in records:
        is_same_unit = normal_name(record.data.reading.get("reward_column", data.reward_name)) == normal_name(
            data.reward_name
        )
        for action, item in by_action(record.config["cost"]).items():
            earlier = item if action in named else inherited.setdefault(action, item)
            if action not in named and (
                label(earlier.rpartition("=")[2]) != label(item.rpartition("=")[2]) or not is_same_unit
            ):
                cause = f"both {earlier} and {item}" if is_same_unit else f"{item}, in the units of another reward"
                raise InputError(f"The runs were trained with the cost {cause}. Name the one to judge by with --cost")
    return (*given, *inherited.values())
