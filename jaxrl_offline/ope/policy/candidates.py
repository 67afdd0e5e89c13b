"""Stored runs and rules as candidates for off-policy evaluation, and the episodes that may judge them."""

import contextlib
import dataclasses
import inspect
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxrl_offline.agents import registry
from jaxrl_offline.data import Dataset, matching, operations, select_episodes
from jaxrl_offline.data.clusters import with_found
from jaxrl_offline.data.names import listed
from jaxrl_offline.data.schema import Schema
from jaxrl_offline.data.spaces import space_from_json
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import sources
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.ope import repeated_ids
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.policy.trained import CONSULTED, Policy
from jaxrl_offline.runs.folder import RunFolder, find_runs
from jaxrl_offline.runs.leakage import fingerprints
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint
from jaxrl_offline.runs.leakage.overlap import Identity
from jaxrl_offline.runs.rereading import columns_of, reading_of

_log = logging.getLogger(__name__)

_EPISODES_TRIED = 200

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
    """The arguments of `rank_policies`: each run's policy by its path, and the data in the runs' spaces.

    Of data that the runs were trained on, only the episodes that they held out are kept, if there are any.
    With `steps`, each kept policy is a candidate, named PATH@STEP.
    """
    found = panel([folder for path in paths for folder in find_runs(path)], data, agent, stochastic, steps)
    return found.policies, found.data


def panel(
    folders: Sequence[RunFolder],
    data: Dataset,
    agent: Any = None,
    stochastic: bool = False,
    steps: Steps = None,
    rules: Mapping[str, Any] | None = None,
    assume_unseen: bool = False,
) -> Candidates:
    """`rules` are further candidates: functions, or arrays with an action for each step of `data`."""
    if not (folders or rules):
        raise InputError("Name at least one run, rule file or column of --candidates")
    rules = dict(rules or {})
    whole = with_found(_in_spaces_of(folders[0], data) if folders else data)
    views = _in_each_schema(folders, whole)
    records = [TrainingFingerprint.read(folder, view.data) for folder, view in zip(folders, views, strict=True)]
    loaded = [(name, policy) for name, rule in rules.items() for policy in _runs_behind(rule, whole)]
    seen_by_rules = [_seen_by(policy, whole) for _, policy in loaded]
    held_out = _held_out([*zip(records, views, strict=True), *seen_by_rules])
    notes = _unseen_levels(folders, whole)
    judged = whole
    if held_out is not None:
        judged = select_episodes(whole, held_out, None)
        views = _in_each_schema(folders, judged)
        notes.append(f"Only the {held_out.sum():,} episodes held out of training are used, of {len(held_out):,}.")

    policies: dict[str, Any] = {}
    warnings: dict[str, list[str]] = {}
    for folder, record, view in zip(folders, records, views, strict=True):
        own = _policies_of(folder, whole, agent, stochastic, steps)
        policies |= own
        causes = fingerprints.leakage_warnings(record, view, assume_unseen) or _shared_clusters(folder, whole, held_out)
        if steps is None and folder.result().status == "diverged":
            causes = ["its training diverged. To judge its last weights anyway, name their --step", *causes]
        warnings |= dict.fromkeys(own, causes)
    for name, policy in loaded:
        warnings[name] = warnings.get(name) or fingerprints.leakage_warnings(*_seen_by(policy, judged), assume_unseen)
    rows = slice(None) if held_out is None else held_out[whole.episode_of_step]
    policies |= {name: rule if callable(rule) else rule[rows] for name, rule in rules.items()}
    return Candidates(policies, judged, warnings, notes)


def _runs_behind(rule: Any, data: Dataset) -> list[Policy]:
    """The stored policies that a rule is or calls, and those of its file and its closure, which it may call."""
    near = [rule, getattr(rule, "__self__", None), *_consulted_by(rule, data)]
    if inspect.isfunction(rule):
        near += [*inspect.getclosurevars(rule).nonlocals.values(), *(rule.__defaults__ or ())]
        near += rule.__globals__.values()
    near += [x for own in near if isinstance(own, list | tuple) for x in own]
    near += [x for own in near if isinstance(own, dict) for x in own.values()]
    return list({id(x): x for x in near if isinstance(x, Policy) and x.provenance}.values())


def _consulted_by(rule: Any, data: Dataset) -> list[Policy]:
    if not callable(rule) or isinstance(rule, Policy):
        return []
    episodes = np.linspace(0, len(data.episode_ends) - 1, _EPISODES_TRIED, dtype=int)
    some = operations.first_steps(select_episodes(data, episodes), 2)
    consulted: list[Policy] = []
    token = CONSULTED.set(consulted)
    with contextlib.suppress(Exception):  # the estimate asks again, and names the fault
        targets.query({"rule": rule}, some, 0, 0)
    CONSULTED.reset(token)
    # A rule may load its run again at each row.
    return list({json.dumps(x.provenance.description): x for x in consulted if x.provenance}.values())


def _seen_by(policy: Policy, data: Dataset) -> tuple[TrainingFingerprint | None, Identity]:
    assert policy.provenance is not None
    view = matching.in_schema(data, policy.schema, "a rule's run")
    return policy.provenance.record_for(view), Identity(view)


def _schema_of(folder: RunFolder) -> Schema | None:
    return Schema.from_json(folder.description()["schema"])


def _in_each_schema(folders: Sequence[RunFolder], data: Dataset) -> list[Identity]:
    """The data as each run would have read them, by which it knows its episodes."""
    schemas = [_schema_of(folder) for folder in folders]
    owners = dict(zip(schemas, folders, strict=True))
    views = {schema: Identity(matching.in_schema(data, schema, folder.path)) for schema, folder in owners.items()}
    return [views[schema] for schema in schemas]


def _unseen_levels(folders: Sequence[RunFolder], data: Dataset) -> list[str]:
    schemas = filter(None, map(_schema_of, folders))
    unseen = {level for schema in schemas if data.schema for level in data.schema.levels_unknown_to(schema)}
    return [f"Warning: training never saw {listed(sorted(unseen))}. They count as no level."] if unseen else []


def _policies_of(folder: RunFolder, data: Dataset, agent: Any, stochastic: bool, steps: Steps) -> dict[str, Any]:
    result = folder.result()
    if result.status != "finished" and steps is None:
        _log.warning(f"{folder.path} is {result.status}; judging its policy of step {result.step:,}.")
    policies = {}
    for step in chosen_steps(folder, steps):
        policy = load_policy(folder.path, agent, step).for_data(data)
        policy.interface.require(Interface.of_data(data), folder.path, data.source)
        policies[str(folder.path) if steps is None else f"{folder.path}@{step}"] = (
            policy.probs if stochastic else policy
        )
    return policies


def _held_out(pairs: Sequence[tuple[TrainingFingerprint | None, Identity]]) -> np.ndarray | None:
    """The episodes that may judge all runs, among those that were trained on the rest."""
    masks = [mask for x, view in pairs if x and (mask := x.judges_among(view)) is not None]
    shared = np.all(masks, axis=0)
    return shared if masks and shared.any() else None


def _shared_clusters(folder: RunFolder, data: Dataset, held_out: np.ndarray | None) -> list[str]:
    cluster = data.episode_clusters
    if held_out is None or cluster is None:
        return []
    trained_by = folder.description()["data"]["reading"].get("cluster", "none")
    if trained_by.lower() != "none" or not np.isin(cluster[held_out], cluster[~held_out]).any():
        return []
    return ["it was trained on other episodes of the clusters that it is judged on. Train with --cluster too"]


def read_logs(
    folders: Sequence[RunFolder], source: sources.Source, reading: Reading, columns: Sequence[str] = ()
) -> tuple[Dataset, dict[str, np.ndarray], list[str]]:
    """The episodes to judge on, the actions in some of their columns, and notes.

    With no `source` they are the runs' own. A table is read as the runs read theirs, unless `reading` says otherwise.
    """
    trained_on = [folder.description()["data"] for folder in folders]
    if source is None and not folders:
        raise InputError("Name runs to judge, or rules and their --data")
    if source is None and len({own["fingerprint"] for own in trained_on}) != 1:
        raise InputError("These runs were trained on different data. Name the logs to judge on with --data")
    name = trained_on[0]["source"] if source is None else source
    choices = {field: value for field, value in vars(reading).items() if value}
    choices = (reading_of(folders[0].description(), name) if folders else {}) | choices
    if sources.is_table(name) and not reading.observation_columns:
        schemas = list(filter(None, map(_schema_of, folders)))
        if len({tuple(schema.features) for schema in schemas}) > 1:  # the log must give each run its own columns
            choices |= columns_of([column for schema in schemas for column in schema.columns])
    try:
        data, rules = sources.load_with_rules(name, columns, **choices)
    except InputError as error:
        raise InputError(f"{error}. Name the logs to judge on with --data") if source is None else error from None
    data = data if rules else data.as_read_by({own["fingerprint"] for own in trained_on})
    if source is None and _fingerprint_for(folders[0], data) != trained_on[0]["fingerprint"]:
        raise InputError(f"{name} is not what the runs were trained on. To judge on it anyway, give it as --data")

    left_out = [note for note in data.notes if note.startswith("Left out")]
    if (column := data.repeated_id) is None or data.episode_clusters is not None:
        return data, rules, left_out
    cluster = sources.load_with_rules(name, columns, **choices | {"cluster": column})[0].episode_clusters
    first_action = data.steps.action.reshape(len(data.usable), -1)[data.episode_starts, 0]
    repeated = repeated_ids.find_repeated_id({column: cluster}, data.episode_returns, first_action)
    if repeated and repeated.dependent:
        data = dataclasses.replace(data, episode_clusters=cluster)
    return data, rules, [*left_out, repeated.hint("episodes")] if repeated else left_out


def _fingerprint_for(folder: RunFolder, data: Dataset) -> str:
    return matching.in_schema(_in_spaces_of(folder, data), _schema_of(folder), folder.path).fingerprint


def rules_in(path: Path) -> dict[str, Any]:
    """The function `policy` of a file that the user names, or each one in its dict `policies`."""
    module = registry.import_file(path)
    rules = {f"{path}:{name}": rule for name, rule in getattr(module, "policies", {}).items()}
    if not rules and hasattr(module, "policy"):
        rules = {str(path): module.policy}
    if not rules or not all(map(callable, rules.values())):
        raise InputError(f"{path}: a rule's file defines policy(observations), or a dict of such functions, policies")
    return rules


def _in_spaces_of(folder: RunFolder, data: Dataset) -> Dataset:
    description = folder.description()
    data = matching.with_actions_of(data, _schema_of(folder), folder.path)
    if description["spec"]["discrete"] and data.steps.action[0].size == 1:
        # A log may lack some of the actions, or not say that its observations are numbered states.
        return data.in_spaces(space_from_json(description["action_space"]), description["states"])
    return data.in_spaces(None, data.states) if data.steps.action.dtype.kind == "i" else data
