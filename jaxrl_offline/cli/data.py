"""jaxrl-offline data inspect, convert, collect and generate"""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Literal

import tyro

from jaxrl_offline import data, settings
from jaxrl_offline._util import files
from jaxrl_offline.cli import console
from jaxrl_offline.data.shards import Shards
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import shard_folder, sharded
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.io.sources import check_destination, is_table, load_dataset, save_dataset
from jaxrl_offline.reports.datasets import plot_episodes, summary_text
from jaxrl_offline.reports.figures import check_figure_path
from jaxrl_offline.reports.summary import summarize, summarize_shards
from jaxrl_offline.settings import static

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Inspect:
    """Check a dataset and summarise it."""

    data: tyro.conf.Positional[str]
    """A file or folder, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID."""
    reading: Reading
    plot: Path | None = None
    """Draw the episodes' returns and lengths in this .png, .pdf or .svg file."""
    json: bool = False
    """Print one JSON object in place of the text."""


@dataclasses.dataclass(frozen=True)
class _Convert:
    """Write any dataset in another format. It is joined, sampled, held out and filtered, in that order."""

    data: tyro.conf.Positional[str]
    """A file or folder, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID."""
    out: tyro.conf.Positional[str]
    """A .hdf5 or .npz file, or for Minari a folder such as my-data-v0, or minari:ID. With --shard-rows, a folder."""
    reading: Reading
    join: tuple[str, ...] = ()
    """Further datasets, whose episodes follow."""
    subsample: float | None = None
    """Keep a random share of the episodes."""
    holdout: float | None = None
    """Move this share of the episodes, or of the clusters, to --holdout-out."""
    holdout_by: Literal["random", "time"] = "random"
    """How held-out episodes are chosen: at random, or by time, which takes those that began last."""
    holdout_out: str | None = None
    """Where the held-out episodes go."""
    best_share: float | None = None
    """Keep this share of the episodes, those with the highest returns."""
    shard_rows: int | None = static(None, at_least=1)
    """Write a folder of shards with up to this many steps each, which training need not hold in memory."""
    seed: int = 0
    """Seed of the random choices."""
    overwrite: bool = False
    """Replace the output if it exists."""
    json: bool = False
    """Print one JSON object in place of the text."""


@dataclasses.dataclass(frozen=True)
class _Collect:
    """Log episodes of random or stored policies, with the probability of each action."""

    env: str
    """A Gymnasium id, d4rl:NAME or ogbench:NAME."""
    out: str
    """The .hdf5 or .npz file to write, or a Minari folder."""
    episodes: int = 100
    """Episodes to log."""
    rows: int | None = None
    """In place of --episodes, log whole episodes until there are this many steps."""
    policy: tuple[str, ...] = ("random",)
    """Stored runs, DOPE's snapshots as .npz files, or random for uniform actions. Each logs an equal share."""
    sample: bool = False
    """Draw actions from each policy's own distribution."""
    noise: float = 0.0
    """Noise on a stored policy: a standard deviation as a share of half the action range, or the probability of a
    random discrete action.
    """
    seed: int = 0
    """Seed of the start states and the noise."""
    agent: Path | None = None
    """The file of the policy's agent, if it is not built in."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print one JSON object in place of the text."""


@dataclasses.dataclass(frozen=True)
class _Generate:
    name: tyro.conf.Positional[str]
    """The dataset, as its benchmark names it."""
    out: str
    """The .hdf5 or .npz file to write, or a Minari folder. OGBench's logs are .npz files."""
    rows: int | None = None
    """Log whole episodes until there are this many steps. Unset: the published size."""
    seed: int = 0
    """Seed of the start states, the goals and the noise."""
    policies: Path | None = None
    """The folder of DAPG's policies, such as dapg_door.npz, which Adroit's expert sets need."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print one JSON object in place of the text."""


def inspect(args: list[str]) -> None:
    flags = console.parse(_Inspect, "data inspect", args)
    if flags.plot:
        check_figure_path(flags.plot)
    logged = sharded.open_dataset(flags.data, **vars(flags.reading))
    _print_summary(logged, flags.data, flags.json)
    if flags.plot:
        plot_episodes(logged if isinstance(logged, data.Dataset) else logged.sample(), flags.plot)


def convert(args: list[str]) -> None:
    flags = console.parse(_Convert, "data convert", args)
    if (flags.holdout is None) != (flags.holdout_out is None) or (flags.holdout_by == "time" and not flags.holdout):
        raise InputError("A split takes both --holdout SHARE and --holdout-out FILE")
    sources = [flags.data, *flags.join]
    settings.check(flags)
    _check_destinations(sources, [flags.out, *filter(None, [flags.holdout_out])], flags)
    needs_whole = (flags.subsample, flags.holdout, flags.best_share) != (None, None, None)
    if flags.shard_rows and not needs_whole and not (flags.join and any(map(is_table, sources))):
        shard_folder.write(sharded.pieces_of(sources, flags.reading), files.path(flags.out), flags.shard_rows)
        _print_summary(sharded.open_dataset(flags.out), flags.out, flags.json)
        return
    logged, *others = (load_dataset(source, **vars(flags.reading)) for source in sources)
    if others:
        logged = data.join(logged, *others)
    if flags.subsample is not None:
        logged = data.subsample(logged, flags.subsample, flags.seed)
    held_out = None
    if flags.holdout is not None:
        logged, held_out = data.split(logged, flags.holdout, flags.holdout_by, flags.seed)
    if flags.best_share is not None:
        logged = data.best_episodes(logged, flags.best_share)
    _save(logged, flags.out, flags)
    if held_out is not None:
        _save(held_out, str(flags.holdout_out), flags)
        _log.info(f"Wrote {len(held_out.episode_ends):,} held-out episodes to {flags.holdout_out}.")
    _print_summary(logged, flags.out, flags.json)


def _save(logged: data.Dataset, out: str, flags: _Convert) -> None:
    if flags.shard_rows:
        shard_folder.write([sharded.with_clusters(logged)], files.path(out), flags.shard_rows)
    else:
        save_dataset(logged, out, flags.overwrite)


def _check_destinations(sources: list[str], outputs: list[str], flags: _Convert) -> None:
    check = shard_folder.check_destination if flags.shard_rows else check_destination
    places = [check(output, flags.overwrite, sources).resolve() for output in outputs]
    if len(set(places)) < len(places):
        raise InputError("--holdout-out needs a name of its own")


def collect(args: list[str]) -> None:
    from jaxrl_offline import envs

    flags = console.parse(_Collect, "data collect", args)
    check_destination(flags.out, flags.overwrite)
    policies = [_logging_policy(name, flags) for name in flags.policy]
    logged = envs.collect(
        flags.env, flags.episodes, policies, flags.noise, flags.seed, sample=flags.sample, rows=flags.rows
    )
    if logged.behavior_log_prob is None and flags.sample:
        _log.warning("Some actions were clipped to their bounds, so there is no density to record.")
    elif logged.behavior_log_prob is None:
        _log.warning("Without --noise or --sample the policy's actions have no density to record.")
    save_dataset(logged, flags.out, flags.overwrite)
    _print_summary(logged, flags.out, flags.json)


def _logging_policy(name: str, flags: _Collect) -> Any:
    if name == "random":
        return None
    from jaxrl_offline.envs.simulators import interface_of
    from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot
    from jaxrl_offline.policy.loading import load_policy

    path = files.path(name)
    is_snapshot = path.suffix.lower() == ".npz"
    policy = Snapshot.from_file(path) if is_snapshot else load_policy(path, flags.agent)
    interface_of(flags.env)[0].require(policy.interface, flags.env, name)
    return policy


def generate(args: list[str]) -> None:
    from jaxrl_offline.experiments.benchmarks import recipes

    about = "Make a published dataset again by its recipe: the same distribution, not the same file."
    flags = console.parse(_Generate, "data generate", args, f"{about} There are recipes for {recipes.NAMES}.")
    choices = {name: getattr(flags, name) for name in ("rows", "seed", "policies", "overwrite")}
    made = recipes.generate(flags.name, flags.out, **choices, progress=True)
    if isinstance(made, data.Dataset):
        _print_summary(made, flags.out, flags.json)
        return
    name = recipes.find(flags.name)
    rows, episodes = len(made["terminals"]), int(made["terminals"].sum())
    if flags.json:
        console.print_json({"source": flags.out, "regenerated": name, "rows": rows, "episodes": episodes})
        return
    task = name.replace("-v0", "-singletask-task1-v0")
    print(f"{flags.out}: {rows:,} rows in {episodes:,} episodes, regenerated by the recipe of {name}.")
    print(f"Read it with --ogbench-task {name} for goals, or for rewards with a task such as {task}.")


def _print_summary(logged: data.Dataset | Shards, name: str, as_json: bool) -> None:
    summary = (summarize_shards(logged) if isinstance(logged, Shards) else summarize(logged)) | {"source": name}
    if as_json:
        console.print_json(summary)
    else:
        print(summary_text(summary))
