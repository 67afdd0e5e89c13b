"""Every agent's steps per second beside its floor and the peers, time to the first step, and peak memory."""

import contextlib
import shlex
import sys
import tempfile
from pathlib import Path

import jax
import tyro
from measure import fresh_process, peer, synthetic_dataset
from stepping import SIZES, WIDE, Stepper, median_rates, multiply_matrices

import jaxrl_offline as jo
from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.reports.text import text_table

# The table's rows: an agent, settings beyond two hidden layers of 256, and whether products are in bfloat16.
EXACT = {name: (name, {}, False) for name in registry.FOR_EPISODES | registry.FOR_GOALS}
APPROXIMATE = {
    **{f"{name} bfloat16": (name, {}, True) for name in ("iql", "td3bc", "cql")},
    "cql sampled": ("cql", {"gradient_samples": 2}, False),
    "cql both": ("cql", {"gradient_samples": 2}, True),
}
CASES = EXACT | APPROXIMATE


def first_steps(agent, config, bfloat16, data, folder):
    """Seconds of `train --steps 1` with an empty compilation cache and with a full one, and the first's peak GB."""
    config = SIZES.get(agent, WIDE) | config
    flags = [word for name, x in config.items() for word in (settings.flag(name), *settings.spell(x).split("x"))]
    train = "-m", "jaxrl_offline", "train", agent, "--data", data, "--steps", 1, *flags, *["--bfloat16"] * bfloat16
    cold, warm = (fresh_process(*train, "--out", folder / run, cache=folder / "cache") for run in ("cold", "warm"))
    return cold[0], warm[0], cold[1]


def main(
    agents: tuple[str, ...] = tuple(CASES),
    d3rlpy_python: Path | None = None,
    other_peer: str | None = None,
    blocks: int = 7,
    first_step: bool = True,
):
    """Run it on an idle machine. It times the device that JAX finds.

    Args:
        agents: The rows to time, at the sizes of stepping.config_of.
        d3rlpy_python: The Python of an environment that has d3rlpy.
        other_peer: A command that times another library, and answers as d3rlpy_worker.py does.
        blocks: Timed blocks for each library.
        first_step: Also time whole commands that take one step.
    """
    commands = {
        "d3rlpy": d3rlpy_python and [d3rlpy_python, Path(__file__).with_name("d3rlpy_worker.py")],
        "other": other_peer and shlex.split(other_peer),
    }
    commands = {name: command for name, command in commands.items() if command}
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "data.hdf5")
        data = synthetic_dataset(1_000_000)
        jo.save_dataset(data, path)
        # Before this process claims the device, which on a TPU it would not share.
        starts = {
            case: first_steps(*CASES[case], path, Path(scratch, case)) if first_step else [None] * 3 for case in agents
        }
        for case in agents:
            agent, config, bfloat16 = CASES[case]
            ours = Stepper(agent, config, data, bfloat16)
            with contextlib.ExitStack() as workers:
                peers = [workers.enter_context(peer(*command, agent, path)) for command in commands.values()]
                rate, flop_rate, *theirs = median_rates([ours, multiply_matrices(), *peers], blocks)
            over_floor = flop_rate / (rate * ours.flops()) if case in EXACT else None
            compared = [x for their_rate in theirs for x in (their_rate, their_rate and rate / their_rate)]
            print(f"{case}: {rate:,.1f} steps/s", file=sys.stderr, flush=True)
            rows.append((case, rate, *compared, ours.flops() / 1e9, flop_rate / 1e9, over_floor, *starts[case]))

    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, 1M transitions\n")
    header = ["agent", "steps/s", *(title for name in commands for title in (name, "ratio"))]
    print(text_table([*header, "GFLOP", "GFLOP/s", "over floor", "first step (s)", "cached (s)", "peak GB"], rows))


if __name__ == "__main__":
    tyro.cli(main)
