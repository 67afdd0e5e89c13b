"""jaxrl-offline export RUN"""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Literal

import tyro

from jaxrl_offline._util import files
from jaxrl_offline.cli import console
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy.export import export_policy, schema_file_of
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.policy.onnx_export import export_onnx
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs.folder import find_runs

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Arguments:
    """Write a policy, with its normalisers and bounds, for jax.export.deserialize or as ONNX."""

    run: tyro.conf.Positional[Path]
    """The run."""
    out: Path | None = None
    """The file. Unset: policy.jaxexport or policy.onnx in the run's folder, or with --step policy-N."""
    format: Literal["jax", "onnx"] | None = None
    """The file's format; onnx needs the onnx extra. Unset: onnx for an --out that ends in .onnx, and else jax."""
    mask: bool = False
    """Take a mask of the legal actions as a second argument."""
    key: bool = False
    """Take a random key as a further argument, for an agent that acts with noise."""
    step: int | None = None
    """The step of a kept policy. Unset: the latest."""
    overwrite: bool = False
    """Replace an --out that exists."""
    target_return: float | None = None
    """For dt, the return to ask for. Unset: the one that it was trained with."""
    agent: Path | None = None
    """The file of the agent, if it is not built in."""
    json: bool = False
    """Print one JSON object."""


def main(args: list[str]) -> None:
    flags = console.parse(_Arguments, "export", args)
    policy = load_policy(flags.run, flags.agent, flags.step)
    if flags.target_return is not None:
        policy = policy.with_settings(target_return=flags.target_return)
    [folder] = find_runs(flags.run)
    as_onnx = flags.format == "onnx" or (flags.format is None and flags.out and flags.out.suffix.lower() == ".onnx")
    if flags.out:
        files.check_output(flags.out, flags.overwrite, filter(None, [flags.agent]))
    if flags.out and policy.schema and not as_onnx:
        files.check_output(schema_file_of(flags.out), flags.overwrite)
    if (result := folder.result()).status != "finished" and flags.step is None:
        _log.warning(f"{folder.path} is {result.status}; exporting its policy of step {result.step:,}.")
    stem = "policy" if flags.step is None else f"policy-{flags.step}"
    path = flags.out or folder.path / f"{stem}.{'onnx' if as_onnx else 'jaxexport'}"
    inputs, outputs = (_as_onnx if as_onnx else _as_jax)(policy, path, flags)
    if flags.json:
        schema = policy.schema and policy.schema.to_json()
        console.print_json({"path": str(path), "inputs": inputs, "output": ", ".join(outputs), "schema": schema})
        return
    print(f"Wrote {path}: {', '.join(inputs)} -> {', '.join(outputs)}")
    if policy.schema:
        place = "its metadata" if as_onnx else schema_file_of(path)
        print(f"It observes {listed(policy.schema.features)}. The whole schema is in {place}.")


def _as_jax(policy: Policy, path: Path, flags: _Arguments) -> tuple[list[str], list[str]]:
    exported = export_policy(policy, path, flags.mask, flags.key)
    return [x.str_short() for x in exported.in_avals], [x.str_short() for x in exported.out_avals]


def _as_onnx(policy: Policy, path: Path, flags: _Arguments) -> tuple[list[str], list[str]]:
    if flags.key:
        raise InputError("An ONNX model takes no --key. Use --format jax")
    graph = export_onnx(policy, path, flags.mask).graph

    def described(value: Any) -> str:
        return f"{value.name}[{','.join(x.dim_param or str(x.dim_value) for x in value.type.tensor_type.shape.dim)}]"

    return list(map(described, graph.input)), list(map(described, graph.output))
