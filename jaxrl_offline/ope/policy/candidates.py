"""Stored runs and rules as candidates for off-policy evaluation, and the episodes that may judge them."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxrl_offline.data import Dataset, select_episodes
from jaxrl_offline.data.clusters import with_found
from jaxrl_offline.data.columns import matching
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.ope.policy.logs import in_spaces_of
from jaxrl_offline.ope.policy.rules import runs_behind
from jaxrl_offline.policy.loading import policy_of
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.runs.leakage import fingerprints
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.leakage.overlap import Identity

_log = logging.getLogger(__name__)


Steps = Sequence[int] | Literal["all"] | None
"""Some of a run's kept policies, all of them, or None for the latest."""


def chosen_steps(folder: RunFolder, steps: Steps) -> list[int]:
    if steps is None:
        return [folder.result().step]
    return folder.steps() if isinstance(steps, str) else list(dict.fromkeys(steps))


@dataclasses.dataclass(frozen=True)
class Candidates:
    """The arguments of `rank_policies`, and notes on how the episodes were chosen."""

    policies: dict[str, Any]
    data: Dataset
    warnings: dict[str, list[str]]
    notes: list[str]


def candidates(
    paths: Iterable[str | os.PathLike], data: Dataset, agent: Any = None, stochastic: bool = False, steps: Steps = None
) -> tuple[dict[str, Any], Dataset]:
    """Returns the arguments of `rank_policies`: each run's policy by its path, and the data in the runs' spaces.

    Of data that the runs were trained on, only the episodes that they held out are kept, if there are any.
    With `steps`, each kept policy is a candidate, named PATH@STEP.
    """
    folders = [folder for path in paths for folder in find_runs(path)]
    found = gather(folders, in_spaces_of(folders[0], data) if folders else data, agent, stochastic, steps)
    return found.policies, found.data


def gather(
    folders: Sequence[RunFolder],
    data: Dataset,
    agent: Any = None,
    stochastic: bool = False,
    steps: Steps = None,
    rules: Mapping[str, Any] | None = None,
    assume_unseen: bool = False,
) -> Candidates:
    """Loads the runs, and keeps the episodes that may judge them all. `data` is already in their spaces.

    `rules` are further candidates: functions, or arrays with an action for each step of `data`.
    """
    if not (folders or rules):
        raise InputError("Name at least one run, rule file or column of --candidates")
    rules = dict(rules or {})
    whole = with_found(data)
    views = _in_each_schema(folders, whole)
    trained_on = [TrainingFingerprint.read(folder, view.data) for folder, view in zip(folders, views, strict=True)]
    loaded = [(name, policy) for name, rule in rules.items() for policy in runs_behind(rule, whole)]
    seen_by_rules = [_seen_by(policy, whole) for _, policy in loaded]
    held_out = _held_out([*zip(trained_on, views, strict=True), *seen_by_rules])
    notes = _unseen_levels(folders, whole)
    judged = whole
    if held_out is not None:
        judged = select_episodes(whole, held_out, None)
        views = _in_each_schema(folders, judged)
        unit = "rows" if whole.is_one_step else "episodes"
        notes.append(f"Only the {held_out.sum():,} {unit} held out of training are used, of {len(held_out):,}.")

    policies: dict[str, Any] = {}
    warnings: dict[str, list[str]] = {}
    for folder, fingerprint, view in zip(folders, trained_on, views, strict=True):
        own = _policies_of(folder, whole, agent, stochastic, steps)
        policies |= own
        causes = fingerprints.leakage_warnings(fingerprint, view, assume_unseen) or _shared_clusters(
            folder, whole, held_out
        )
        if steps is None and folder.result().status == "diverged":
            causes = ["its training diverged. To judge its last weights anyway, name their --step", *causes]
        warnings |= dict.fromkeys(own, causes)
    for name, policy in loaded:
        warnings[name] = warnings.get(name) or fingerprints.leakage_warnings(*_seen_by(policy, judged), assume_unseen)
    rows = slice(None) if held_out is None else held_out[whole.episode_of_step]
    policies |= {name: rule if callable(rule) else rule[rows] for name, rule in rules.items()}
    return Candidates(policies, judged, warnings, notes)


def _seen_by(policy: Policy, data: Dataset) -> tuple[TrainingFingerprint | None, Identity]:
    view = matching.in_schema(data, policy.schema, "a rule's run")
    return policy.training_fingerprint(view), Identity(view)


def _in_each_schema(folders: Sequence[RunFolder], data: Dataset) -> list[Identity]:
    """Returns the data as each run would have read them, which is how it recognises its episodes."""
    schemas = [folder.record.schema for folder in folders]
    owners = dict(zip(schemas, folders, strict=True))
    views = {schema: Identity(matching.in_schema(data, schema, folder.path)) for schema, folder in owners.items()}
    return [views[schema] for schema in schemas]


def _unseen_levels(folders: Sequence[RunFolder], data: Dataset) -> list[str]:
    schemas = filter(None, (folder.record.schema for folder in folders))
    unseen = {level for schema in schemas if data.schema for level in data.schema.levels_unknown_to(schema)}
    return (
        [f"Warning: training never saw {listed(sorted(unseen))}. They count as none of the known levels."]
        if unseen
        else []
    )


def _policies_of(folder: RunFolder, data: Dataset, agent: Any, stochastic: bool, steps: Steps) -> dict[str, Any]:
    result = folder.result()
    if result.status != "finished" and steps is None:
        _log.warning(f"{folder.path} is {result.status}; judging its policy of step {result.step:,}.")
    policies = {}
    for step in chosen_steps(folder, steps):
        policy = policy_of(folder, agent, step).for_data(data)
        if policy.needs_goal:
            raise InputError(
                f"{folder.path} is goal-conditioned, so it has no value without a goal. Only a simulator can score it"
            )
        policy.interface.require(Interface.of_data(data), folder.path, data.source)
        policies[str(folder.path) if steps is None else f"{folder.path}@{step}"] = (
            policy.probs if stochastic else policy
        )
    return policies


def _held_out(pairs: Sequence[tuple[TrainingFingerprint | None, Identity]]) -> np.ndarray | None:
    """Selects the episodes that every run held out, going by the runs that were trained on part of the data."""
    masks = [mask for x, view in pairs if x and (mask := x.judges_among(view)) is not None]
    shared = np.all(masks, axis=0)
    return shared if masks and shared.any() else None


def _shared_clusters(folder: RunFolder, data: Dataset, held_out: np.ndarray | None) -> list[str]:
    cluster = data.episode_clusters
    if held_out is None or cluster is None:
        return []
    trained_by = folder.record.data.reading.get("cluster", "none")
    if trained_by.lower() != "none" or not np.isin(cluster[held_out], cluster[~held_out]).any():
        return []
    return ["it was trained on other episodes of the clusters that it is judged on. Train with --cluster too"]
