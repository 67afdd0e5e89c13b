"""Whether the runs in a folder may continue under the settings, code and data that are asked for now."""

import dataclasses
import logging
import os
import platform
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.agents.code_hash import code_hash, sources_of
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.shards import Shards
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import sharded
from jaxrl_offline.io.sources import Source
from jaxrl_offline.nn.separate import fits_device
from jaxrl_offline.runs import legacy
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.options import LEARNING_OPTIONS, FineTuning, Options
from jaxrl_offline.runs.record import ACTION_FLAGS, RunRecord

_log = logging.getLogger(__name__)


def as_before(
    data: Dataset | Shards, source: Source, options: Options, earlier: Sequence[RunFolder]
) -> tuple[Dataset | Shards, Options]:
    """Lets runs continue as they began: on the same episodes, with the same defaults, and perhaps with no simulator."""
    records = [folder.record for folder in earlier]
    path = os.path.realpath(data.source)
    for record in records:
        if not options.rows_in_memory and (record.data.source == data.source or record.data.path == path):
            options = dataclasses.replace(options, rows_in_memory=record.options.rows_in_memory)
    data = as_trained(data, source, options, {record.data.fingerprint for record in records})
    for record in records:
        if record.data.source == data.source and record.env is None and options.env is None:
            options = dataclasses.replace(options, env="none")
        if isinstance(data, Dataset) and record.data.fingerprint == data.fingerprint:
            options = legacy.options_as_trained(record, data, options)
    return data, options


def as_trained(
    data: Dataset | Shards, source: Source, options: Options, fingerprints: Collection[str]
) -> Dataset | Shards:
    """Loads shards whole if they fit, and reads a log as the runs with these fingerprints did."""
    if isinstance(data, Shards):
        if options.rows_in_memory or not (sharded.fits(data) and fits_device(data.nbytes)):
            return data
        data = sharded.loaded(data)
    return legacy.data_as_trained(data, source, fingerprints)


def check_seeds_unchanged(out: Path, wanted: RunRecord, agent: registry.Definition) -> None:
    """Checks every seed in `out`, requested or not, because the seeds in one folder are averaged."""
    if (out / "config.json").exists():
        raise InputError(f"{out} is a single run. Give --out the folder that holds its seed-N folders")
    for folder in seeds_in(out):
        check_unchanged(folder, wanted, agent)


def check_unchanged(folder: RunFolder, wanted: RunRecord, agent: registry.Definition) -> None:
    """Refuses a folder whose run had other settings, data or code, and names every difference."""
    if differences := _differences(folder.record, wanted, agent, str(folder.config_file)):
        raise InputError(f"{folder.path} holds a different run: {'; '.join(differences)}. Use another --out")
    is_same = has_same_code(agent, folder.record)
    # The hash of an earlier format cannot tell an edit from a new comment, or from a step that an upgrade asks for.
    if is_same is False or (is_same is None and folder.record.agent_hash and folder.record.format_version >= 3):
        raise InputError(f"{folder.edited_agent()}, or use another --out")


def warn_of_unknown_code(folder: RunFolder, agent: registry.Definition) -> None:
    record = folder.record
    if record.agent_hash and has_same_code(agent, record) is None:
        _log.warning(f"{record.agent} may have changed since it trained {folder.path}. The stored hash cannot tell.")


def has_same_code(agent: registry.Definition, record: RunRecord) -> bool | None:
    """Says whether an agent's code is as it was when it trained this run, or None where that cannot be told."""
    if not record.agent_hash:
        return None
    stored = record.agent_hash.rpartition("+")[2]
    if stored == code_hash(agent):
        return True
    files = list(sources_of(agent).values())
    if record.format_version < 3:
        return legacy.is_hash_of_bytes(stored, files[0]) if files else None
    has_same_bytecode = record.versions["python"].split(".")[:2] == list(platform.python_version_tuple()[:2])
    return False if files or has_same_bytecode else None


def seeds_in(out: Path) -> list[RunFolder]:
    return [RunFolder(file.parent) for file in sorted(out.glob("seed-*/config.json"))]


def check_length(folder: RunFolder, step: int, options: Options) -> None:
    """Refuses to continue from `step` if the requested lengths would have changed the steps before it."""
    switch = folder.record.online_from
    if switch is not None and step > switch and options.steps != switch:
        raise InputError(f"{folder.path} went online at step {switch:,}, so it needs --steps {switch}")
    if switch is not None and step > max(switch, options.total_steps):
        raise InputError(f"{folder.path} is at step {step:,}, past --online-steps {options.online_steps:,}")
    if step > options.steps and options.steps != switch:
        raise InputError(f"{folder.path} is at step {step:,}, past --steps {options.steps:,}")


def _differences(stored: RunRecord, wanted: RunRecord, agent: registry.Definition, source: str) -> list[str]:
    if stored.agent != wanted.agent:
        return [f"the agent was {stored.agent}, now {wanted.agent}"]
    if (rows := stored.options.rows_in_memory) != wanted.options.rows_in_memory:
        return [f"--rows-in-memory was {rows or 'all'}, now {wanted.options.rows_in_memory or 'all'}"]
    if stored.data.fingerprint != wanted.data.fingerprint:
        return [f"the data in {wanted.data.source} differ from those it was trained on ({stored.data.source})"]
    if stored.schema and wanted.schema and stored.schema.features != wanted.schema.features:
        return [f"the observations were {listed(stored.schema.features)}, now {listed(wanted.schema.features)}"]
    if stored.logged_actions != wanted.logged_actions and stored.action_space == wanted.action_space:
        return ["it had other discrete actions to choose from (see --num-actions)"]

    def flags(record: RunRecord) -> dict[tuple[str, str], Any]:
        own = settings.to_json(settings.from_json(agent.Config, record.config, source))
        run = {ACTION_FLAGS[name]: bound for name, bound in settings.to_json(record.action_space).items()}
        run |= {name: getattr(record.options, name) for name in (*LEARNING_OPTIONS, "eval_episodes", "bfloat16")}
        if not (stored.options.online_steps and wanted.options.online_steps):
            run |= vars(FineTuning())
        run["env"] = record.env
        if wanted.options.matmul_precision:
            run["matmul_precision"] = record.options.matmul_precision
        return {("agent", name): x for name, x in own.items()} | {("run", name): x for name, x in run.items()}

    before = flags(stored)
    differences = []
    for (owner, name), now in flags(wanted).items():
        if (was := before.get((owner, name))) != now:
            hint = f" (it follows --steps; pass {settings.flag(name)} {was} to extend)"
            differences.append(f"{settings.flag(name)} was {was}, now {now}{hint * (name in wanted.scheduled)}")
    return differences
