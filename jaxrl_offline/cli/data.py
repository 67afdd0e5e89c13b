"""jaxrl-offline data inspect, convert and collect"""

import dataclasses
import logging
from pathlib import Path

import tyro

from jaxrl_offline import data
from jaxrl_offline.cli import console
from jaxrl_offline.data import Reading
from jaxrl_offline.data.sources import check_destination
from jaxrl_offline.errors import InputError
from jaxrl_offline.reports.datasets import plot_episodes, summary_text
from jaxrl_offline.reports.figures import check_figure_path

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Inspect:
    """Check a dataset and summarise it."""

    data: tyro.conf.Positional[str]
    """A file or folder, d4rl:NAME, tfds:NAME or minari:ID."""
    reading: Reading
    plot: Path | None = None
    """Draw the episodes' returns and lengths in this .png, .pdf or .svg file."""
    json: bool = False
    """Print one JSON object in place of the text."""


@dataclasses.dataclass(frozen=True)
class _Convert:
    """Write any dataset in D4RL's layout or Minari's."""

    data: tyro.conf.Positional[str]
    """A file or folder, d4rl:NAME, tfds:NAME or minari:ID."""
    out: tyro.conf.Positional[str]
    """A .hdf5 or .npz file, or for Minari a folder such as my-data-v0, or minari:ID."""
    reading: Reading
    overwrite: bool = False
    """Replace it if it exists."""
    json: bool = False
    """Print one JSON object in place of the text."""


@dataclasses.dataclass(frozen=True)
class _Collect:
    """Log episodes of a random or stored policy, with the probability of each action."""

    env: str
    """A Gymnasium id, or d4rl:hopper, d4rl:halfcheetah or d4rl:walker2d."""
    out: str
    """The .hdf5 or .npz file to write, or a Minari folder."""
    episodes: int = 100
    """Episodes to log."""
    policy: str = "random"
    """A stored run, or random for uniform actions."""
    noise: float = 0.0
    """A stored policy's noise, as a share of half the action range, or its chance of a random discrete action."""
    seed: int = 0
    """Fixes the start states and the noise."""
    agent: Path | None = None
    """The file of the policy's agent, if it is not built in."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print one JSON object in place of the text."""


def inspect(args: list[str]) -> None:
    flags = console.parse(_Inspect, "data inspect", args)
    if flags.plot:
        check_figure_path(flags.plot)
    logged = data.load_dataset(flags.data, **vars(flags.reading))
    _print_summary(logged, flags.data, flags.json)
    if flags.plot:
        plot_episodes(logged, flags.plot)


def convert(args: list[str]) -> None:
    flags = console.parse(_Convert, "data convert", args)
    destination = check_destination(flags.out, flags.overwrite)
    if flags.data == flags.out or destination.resolve() == Path(flags.data).expanduser().resolve():
        raise InputError(f"{flags.out} is the source itself, whose other fields would be lost. Choose another name")
    logged = data.load_dataset(flags.data, **vars(flags.reading))
    data.save_dataset(logged, flags.out, flags.overwrite)
    _print_summary(logged, flags.out, flags.json)


def collect(args: list[str]) -> None:
    from jaxrl_offline import envs

    flags = console.parse(_Collect, "data collect", args)
    check_destination(flags.out, flags.overwrite)
    policy = None
    if flags.policy != "random":
        from jaxrl_offline.training import load_policy

        policy = load_policy(flags.policy, flags.agent)
        envs.simulators.interface_of(flags.env)[0].require(policy.interface, flags.env, flags.policy)
    logged = envs.collect(flags.env, flags.episodes, policy, flags.noise, flags.seed)
    if logged.behavior_log_prob is None:
        _log.warning("Without --noise the policy is deterministic, so its actions have no density to record.")
    data.save_dataset(logged, flags.out, flags.overwrite)
    _print_summary(logged, flags.out, flags.json)


def _print_summary(logged: data.Dataset, name: str, as_json: bool) -> None:
    summary = data.summarize(logged) | {"source": name}
    if as_json:
        console.print_json(summary)
    else:
        print(summary_text(summary))
