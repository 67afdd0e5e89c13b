"""jaxrl-offline train AGENT"""

import dataclasses
from pathlib import Path

from jaxrl_offline import training
from jaxrl_offline.agents.shared import scores
from jaxrl_offline.cli import agents
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.sharded import open_dataset
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.training import hosts


@dataclasses.dataclass(frozen=True)
class _Arguments(agents.Shared):
    data: tuple[str, ...]
    """The dataset: a file or folder, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID. Several are joined: see --mix."""
    out: Path
    """Folder for the runs, with one seed-N folder for each."""
    coordinator: str | None = None
    """For --data-parallel over several hosts, the first host's ADDRESS:PORT. Unset: from Slurm or a TPU slice."""
    hosts: int | None = None
    """With --coordinator, the number of processes."""
    host_index: int | None = None
    """With --coordinator, this process's number. Number 0 writes the runs."""


def main(args: list[str]) -> int:
    (agent, flags), *others = agents.parse("train", args, _Arguments)
    if others:
        raise InputError("train takes one agent with one preset. For several, use sweep")
    cluster = flags.coordinator, flags.hosts, flags.host_index
    if flags.run.data_parallel:
        hosts.connect(*cluster)
    elif cluster != (None, None, None):
        raise InputError("--coordinator, --hosts and --host-index need --data-parallel")
    data = open_dataset(flags.data, **vars(flags.reading))
    results = training.train(agent, data, flags.out, flags.agent, progress=True, **vars(flags.run))
    if not results:  # the first host reports
        return 0
    rules = {}
    if isinstance(flags.agent, scores.Settings):
        rules = {result.path: lines for result in results if (lines := load_policy(result.path, agent).rule)}
    return agents.report(results, flags.json, rules)
