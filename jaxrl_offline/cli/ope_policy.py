"""jaxrl-offline ope policy"""

import dataclasses
from pathlib import Path

import tyro

from jaxrl_offline.cli import console, steps
from jaxrl_offline.cli.ope import Judging
from jaxrl_offline.estimators import fqe
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.ope.policy import judge
from jaxrl_offline.reports.ope import intervals, policy


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Policy(Judging):
    """Rank trained runs and rules from logged episodes, with no simulator, and judge the best against the log."""

    runs: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Runs, folders of runs, and Python files that define policy(observations) or a dict of them, policies."""
    data: str | None = None
    """The logged episodes. Unset: the runs' own. Of the runs' own data, only the held-out episodes are used."""
    step: tuple[str, ...] = ()
    """Judge the policies kept at these steps, or all. Unset: each run's latest."""
    judging: judge.Settings
    model: fqe.Config
    reading: Reading


def main(args: list[str]) -> None:
    flags = console.parse(_Policy, "ope policy", args)
    flags.check()
    ranking = judge.judge_policies(
        flags.runs,
        flags.data,
        step=steps.parse(flags.step),
        confidence=flags.confidence,
        seed=flags.seed,
        progress=True,
        **vars(flags.judging) | vars(flags.model) | vars(flags.reading),
    )
    if flags.json:
        console.print_json(policy.ranking_json(ranking, flags.confidence))
    else:
        print(policy.ranking_text(ranking, flags.confidence))
    if flags.plot:
        estimates = {ranked.name: ranked.estimate for ranked in ranking.policies}
        discounted = f", discounted by {ranking.discount:g}" * (ranking.verdict.unit != "rows")
        intervals.plot_intervals(estimates, ranking.behavior, ranking.verdict.measure.name + discounted, flags.plot)
    if flags.html:
        policy.ranking_page(ranking, Path(ranking.source).name).write(flags.html)
