"""jaxrl-offline export RUN"""

import dataclasses
import logging
from pathlib import Path

import tyro

from jaxrl_offline import training
from jaxrl_offline.cli import console
from jaxrl_offline.errors import InputError

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Arguments:
    """Write a policy, with its normalisers and bounds, for jax.export.deserialize."""

    run: tyro.conf.Positional[Path]
    """The run."""
    out: Path | None = None
    """The file. Unset: policy.jaxexport, or with --step policy-N.jaxexport, in the run's folder."""
    mask: bool = False
    """Take a mask of the legal actions as a second argument."""
    key: bool = False
    """Take a random key as a further argument, for an agent that acts with noise."""
    step: int | None = None
    """The step of a kept policy. Unset: the latest."""
    overwrite: bool = False
    """Replace an --out that exists."""
    agent: Path | None = None
    """The file of the agent, if it is not built in."""
    json: bool = False
    """Print one JSON object."""


def main(args: list[str]) -> None:
    flags = console.parse(_Arguments, "export", args)
    policy = training.load_policy(flags.run, flags.agent, flags.step)
    [folder] = training.find_runs(flags.run)
    if flags.out and flags.out.exists() and not flags.overwrite:
        raise InputError(f"{flags.out} exists. Choose another name, or pass --overwrite")
    if (result := folder.result()).status != "finished" and flags.step is None:
        _log.warning(f"{folder.path} is {result.status}; exporting its policy of step {result.step:,}.")
    path = flags.out or folder.path / ("policy.jaxexport" if flags.step is None else f"policy-{flags.step}.jaxexport")
    exported = training.export_policy(policy, path, flags.mask, flags.key)
    inputs = [x.str_short() for x in exported.in_avals]
    output = ", ".join(x.str_short() for x in exported.out_avals)
    if flags.json:
        console.print_json({"path": str(path), "inputs": inputs, "output": output})
    else:
        print(f"Wrote {path}: {', '.join(inputs)} -> {output}")
