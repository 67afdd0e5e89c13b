"""The sweeps that fill D4RL's and OGBench's tables, and every way in which a run departs from the published one."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl_offline import settings, sweeps, tasks
from jaxrl_offline.agents import registry
from jaxrl_offline.data.columns.names import short_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks import presets, recipes
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.reports.records import ScoredRun
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.options import Options, Sweepable
from jaxrl_offline.runs.record import RunRecord


def ogbench_datasets(typed: Sequence[str]) -> list[str]:
    """Expands the name of each OGBench log into its five tasks."""
    datasets = []
    for name in (x.lower().removeprefix("ogbench:").removesuffix("-v0") for x in typed):
        datasets += [name] if "singletask" in name else [f"{name}-singletask-task{i}" for i in range(1, 6)]
    return [presets.dataset_name(name) for name in datasets]


def preset_for(agent: str, dataset: str, stock: str | None = None) -> presets.Preset:
    """Returns the preset for an agent's stored name. One that is not built in has its `stock` agent's, or none."""
    if is_built_in(agent):
        return presets.preset(agent, dataset)
    return presets.preset(stock, dataset) if stock and has_preset(stock, dataset) else presets.defaults(dataset)


def preset_of(record: RunRecord, dataset: str) -> presets.Preset:
    return preset_for(method_of(record), dataset, record.stock)


def is_built_in(method: str) -> bool:
    return method in registry.FOR_EPISODES | registry.FOR_GOALS or method in presets.VARIANTS


def name_in_table(typed: str) -> str:
    return typed.lower() if typed.lower() in presets.VARIANTS else registry.name_of(registry.find(typed))


def method_of(record: RunRecord) -> str:
    """Returns a run's agent, or the variant that its settings make it."""
    agent, config = record.agent, record.config
    goes_online = record.options.online_steps
    if agent == "cql" and config.get("calibrate") and goes_online:
        return "cal-ql"
    return "rlpd" if agent == "ensemble" and config["target"] == "pair" and goes_online else agent


def stored_runs(out: Path) -> list[RunFolder]:
    return [RunFolder(file.parent) for file in sorted(out.glob("**/seed-*/config.json"))]


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where the datasets come from. By default they are downloaded."""

    data_dir: Path | None = None
    """A folder of the benchmark's own files."""
    mirror: str | None = None
    """The address of a folder with the benchmark's files, to download from in place of its own host."""
    regenerate: bool = False
    """Make the datasets by their published recipes, in OUT/data. They have the same distribution, not the same rows."""
    policies: Path | None = None
    """With --regenerate, the folder of DAPG's policies, which Adroit's expert sets need."""

    def sources(self, datasets: Sequence[str], out: Path) -> dict[str, str]:
        if self.regenerate and self.data_dir:
            raise InputError("--regenerate and --data-dir each give the data. Choose one")
        if self.policies and not self.regenerate:
            raise InputError("--policies needs --regenerate")
        if not self.regenerate:
            return {dataset: _source(dataset, self.data_dir) for dataset in datasets}
        logs = {dataset: recipes.find(log_of(dataset)) for dataset in datasets}
        recipes.check_policies(logs.values(), self.policies, out / "data")
        return {dataset: str(recipes.file_in(out / "data", log, self.policies)) for dataset, log in logs.items()}


def log_of(dataset: str) -> str:
    """Returns the name of a dataset's file, which OGBench's tasks share."""
    return dataset if dataset in presets.ROWS else tasks.ogbench_names(presets.task_of(dataset))[1] or dataset


def plan(
    agents: Sequence[str],
    datasets: Sequence[str],
    origin: Origin,
    out: Path,
    search: sweeps.Search,
    **options: Any,
) -> list[sweeps.Job]:
    """Plans the runs of each agent with its preset on each dataset."""
    names = {agent: name_in_table(agent) for agent in agents}
    stock = {agent: registry.stock_of(registry.find(presets.VARIANTS.get(names[agent], agent))) for agent in agents}
    chosen = {(x, agent): preset_for(names[agent], x, stock[agent]) for x in datasets for agent in agents}
    sources = origin.sources(datasets, out)
    for dataset, source in sources.items():
        if source.endswith(".hdf5") and (recipe := load_dataset(source).regenerated) not in (None, dataset):
            raise InputError(f"{source} was generated as {recipe}, so it is not {dataset}")
    given = {name: value for name, value in options.items() if value is not None}
    jobs = []
    for (dataset, agent), preset in chosen.items():
        folder = out
        keywords = preset.keywords | given
        if origin.mirror:
            keywords["reading"] = {"mirror": origin.mirror}
        if sources[dataset].endswith(".npz"):  # five tasks share the file, and so its name
            folder /= dataset
            keywords["reading"] = {"ogbench_task": dataset}
        if names[agent] in presets.VARIANTS:
            folder /= names[agent]
        jobs += sweeps.plan(
            presets.VARIANTS.get(names[agent], agent), sources[dataset], folder, preset.config, search, **keywords
        )
    return jobs


def _source(dataset: str, folder: Path | None) -> str:
    task = presets.task_of(dataset)
    if folder is None:
        return task.name if task.family == "ogbench" else f"d4rl:{dataset}"
    if task.family == "ogbench":
        wanted = f"{log_of(dataset)}.npz"
        found = [folder / wanted] if (folder / wanted).is_file() else []
    else:
        wanted = f"{dataset}.hdf5"
        files = {_identify(file.name): file for file in sorted(folder.glob("*.hdf5"))}
        found = [files[dataset, version] for version in ("v2", "v1", "v0") if (dataset, version) in files]
    if not found:
        raise InputError(f"{folder} has no {wanted}. Name the ones that it has with --datasets")
    return str(found[0])


def _identify(file_name: str) -> tuple[str | None, str]:
    """Returns the table's dataset and the file's version. D4RL's v0 files name none."""
    match = re.fullmatch(r"(.*?)(?:-(v\d))?", tasks.dataset_in_file(file_name), re.DOTALL)
    assert match is not None
    return next((name for name in presets.ROWS if name[:-3] == match[1]), None), match[2] or "v0"


def place_of(record: RunRecord) -> tuple[str | None, str]:
    """Returns a run's row in the tables, if it has one, and the version of its data."""
    data = record.data
    if labelled := data.reading.get("ogbench_task"):
        return presets.dataset_name(labelled), "v0"
    if data.source.startswith("ogbench:") and (task := tasks.find(data.source)):
        return presets.dataset_name(task.name), "v0"
    dataset, version = _identify(f"{short_name(data.source)}.hdf5")
    return _identify(f"{data.regenerated}.hdf5") if dataset is None and data.regenerated else (dataset, version)


def has_preset(agent: str, dataset: str | None) -> bool:
    try:
        return dataset is not None and bool(preset_for(agent, dataset))
    except InputError:
        return False


def _wanted(record: RunRecord, dataset: str) -> dict[str, Any]:
    preset = preset_of(record, dataset)
    options = Options(**preset.options)
    wanted = {name: getattr(options, name) for name in (*vars(Sweepable()), "holdout", "init_from", "online_steps")}
    wanted["reward_scale"] = options.reward_scale or 1.0
    if agent := registry.BUILT_IN.get(record.stock or record.agent):
        wanted |= vars(settings.resolve(agent.Config(**preset.config), record.spec.steps))
    return wanted


def _changed(record: RunRecord, dataset: str) -> dict[str, Any]:
    used = record.flat_settings
    used["reward_scale"] *= record.spec.reward_unit
    return {name: used[name] for name, value in _wanted(record, dataset).items() if used[name] != value}


def as_in_preset(record: RunRecord) -> set[str]:
    """Returns the settings in which a run follows its preset."""
    dataset, _ = place_of(record)
    assert dataset is not None
    usual = _wanted(record, dataset).keys() - _changed(record, dataset).keys()
    is_whole = record.options.steps == preset_of(record, dataset).steps
    return usual | {"steps"} if is_whole and record.options.online_steps else usual


def _published_rows(dataset: str) -> int | None:
    recipe = recipes.RECIPES.get(log_of(dataset))
    return recipe.rows if recipe else presets.ROWS.get(dataset)


def averaged_score(run: ScoredRun) -> float | None:
    """Returns the mean of the evaluations that the source averages, if it averages any and the run has them all."""
    dataset, _ = place_of(run.record)
    assert dataset is not None
    steps = preset_of(run.record, dataset).scored_at
    if run.value is None or run.result.step != max(steps, default=None):
        return None
    scores = [row[run.metric] for row in run.folder.metrics(run.metric) if row["step"] in steps]
    return sum(scores) / len(steps) if len(scores) == len(steps) else None


def departures(run: ScoredRun) -> list[str]:
    """Lists every reason why a run cannot be compared with the published score."""
    dataset, version = place_of(run.record)
    assert dataset is not None
    preset = preset_of(run.record, dataset)
    known = presets.published(method_of(run.record), dataset)
    published_version = known.version if known else dataset[-2:]
    steps = run.record.options.steps
    episodes = run.record.options.eval_episodes
    published_episodes = Options(**preset.options).eval_episodes
    rows = run.record.spec.transitions
    is_whole = run.record.data.source == f"d4rl:{dataset}" or version != dataset[-2:]
    share = 1 if is_whole else rows / (_published_rows(dataset) or rows)
    env = run.record.env
    recipe = run.record.data.regenerated
    changed = _changed(run.record, dataset)
    reasons = {
        f"{steps:,} of {preset.steps:,} steps": steps != preset.steps,
        f"{episodes:,} of {published_episodes:,} evaluation episodes": episodes < published_episodes,
        f"{share:.1%} of the data": abs(share - 1) > 0.02,
        f"data generated as {recipe}": recipe not in (None, log_of(dataset)),
        f"{version} data, published on {published_version}": version != published_version,
        f"scored in {env}": tasks.find(env or "") != tasks.find(preset.env),
        " ".join(settings.assignments(changed)): bool(changed),
        "scored at its last step alone": bool(preset.scored_at and run.value is not None and steps == preset.steps)
        and averaged_score(run) is None,
        "bfloat16": run.record.options.bfloat16,
    }
    return [reason for reason, holds in reasons.items() if holds]
