"""jaxrl-offline ope policy"""

import dataclasses
from pathlib import Path
from typing import Literal

import tyro

from jaxrl_offline import dynamics, settings
from jaxrl_offline.cli import console
from jaxrl_offline.cli.ope import Judging
from jaxrl_offline.estimators import fqe
from jaxrl_offline.estimators.duality import VariantName
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.ope import rank_policies
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.reports.ope import intervals, policy
from jaxrl_offline.settings import static


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Policy(Judging):
    """Rank trained runs and rules from logged episodes, with no simulator, and judge the best against the log."""

    runs: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Runs, folders of runs, and Python files that define policy(observations) or a dict of them, policies."""
    data: str | None = None
    """The logged episodes. Unset: the runs' own. Of those that the runs were given, only the held-out are used."""
    candidates: tuple[str, ...] = ()
    """Columns of a step table that each hold one rule's actions, with * as a wildcard."""
    horizon: int | Literal["unlimited"] | None = None
    """Count this many steps from each episode's start. Unset: unlimited, if the logged steps give the same verdict."""
    step: tuple[str, ...] = ()
    """Judge the policies kept at these steps, or all. Unset: each run's latest."""
    assume_unseen: bool = False
    """Vouch that runs with no record of their training data never saw these episodes."""
    model: fqe.Config
    reading: Reading
    estimator: Method = "auto"
    """auto takes weighted DR where importance weights hold up, and else a model or FQE by their held-out errors."""
    dice: VariantName = "best"
    """The objective that gives the ratios of dice and drl: BestDICE's, DualDICE's or GradientDICE's."""
    smoothing: float = 0.0
    """Judge continuous policies with this much noise, as a share of half the action range, to give them a density."""
    stochastic: bool = False
    """Judge discrete policies as they would sample from their probabilities, not by their likeliest action."""
    fits: int = static(4, at_least=3, at_most=100)
    """Folds of episodes. Each policy gets a Q-network that leaves out each one."""
    dynamics_file: Path | None = None
    """Store the model of the dynamics in this .npz file, or take it from there if it exists."""
    dynamics_members: int = static(dynamics.Config.members, at_least=3, at_most=100)
    """Networks in that model."""
    dynamics_hidden: tuple[int, ...] = static(dynamics.Config.hidden, at_least=1)
    """Widths of their hidden layers."""
    dynamics_steps: int | None = static(None, at_least=25)
    """The most gradient steps of each. Unset: 30 passes over the data, but from 3,000 to 100,000."""
    agent: Path | None = None
    """The file of the runs' agent, if it is not built in."""


def main(args: list[str]) -> None:
    from jaxrl_offline.cli import steps
    from jaxrl_offline.ope.policy.candidates import panel, read_logs, rules_in
    from jaxrl_offline.runs import folder

    flags = console.parse(_Policy, "ope policy", args)
    flags.check()
    settings.check(flags.model)
    files = [path for path in flags.runs if path.suffix == ".py"]
    folders = [own for path in flags.runs if path not in files for own in folder.find_runs(path)]
    logged, rules, hints = read_logs(folders, flags.data, flags.reading, flags.candidates)
    for file in files:
        rules |= rules_in(file)
    kept = steps.parse(flags.step)
    found = panel(folders, logged, flags.agent, flags.stochastic, kept, rules, flags.assume_unseen)
    ranking = rank_policies(
        found.policies,
        found.data,
        flags.model,
        estimator=flags.estimator,
        smoothing=flags.smoothing,
        fits=flags.fits,
        confidence=flags.confidence,
        seed=flags.seed,
        horizon=flags.horizon,
        warnings=found.warnings,
        dice=flags.dice,
        dynamics=dynamics.Config(flags.dynamics_members, flags.dynamics_hidden, flags.dynamics_steps),
        dynamics_file=flags.dynamics_file,
        progress=True,
    )
    ranking = dataclasses.replace(ranking, notes=(*ranking.notes, *found.notes, *hints))
    if flags.json:
        console.print_json(policy.ranking_json(ranking, flags.confidence))
    else:
        print(policy.ranking_text(ranking, flags.confidence))
    if flags.plot:
        estimates = {ranked.name: ranked.estimate for ranked in ranking.policies}
        intervals.plot_intervals(estimates, ranking.behavior, f"return, discounted by {ranking.discount:g}", flags.plot)
    if flags.html:
        policy.ranking_page(ranking, Path(logged.source).name).write(flags.html)
