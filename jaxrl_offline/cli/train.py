"""jaxrl-offline train AGENT"""

import dataclasses
from pathlib import Path

from jaxrl_offline import training
from jaxrl_offline.agents.shared import scores
from jaxrl_offline.cli import agents
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.policy.loading import load_policy


@dataclasses.dataclass(frozen=True)
class _Arguments(agents.Shared):
    data: tuple[str, ...]
    """The dataset: a file or folder, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID. Several are joined: see --mix."""
    out: Path
    """Folder for the runs, with one seed-N folder for each."""


def main(args: list[str]) -> int:
    (agent, flags), *others = agents.parse("train", args, _Arguments)
    if others:
        raise InputError("train takes one agent with one preset. For several, use sweep")
    data = load_dataset(flags.data, **vars(flags.reading))
    results = training.train(agent, data, flags.out, flags.agent, progress=True, **vars(flags.run))
    rules = {}
    if isinstance(flags.agent, scores.Settings):
        rules = {result.path: lines for result in results if (lines := load_policy(result.path, agent).rule)}
    return agents.report(results, flags.json, rules)
