"""jaxrl-offline ope bandit"""

import dataclasses

from jaxrl_offline import estimators
from jaxrl_offline.cli import console
from jaxrl_offline.cli.ope import OfTable
from jaxrl_offline.io.tables.bandit import BanditColumns, read_bandit_table
from jaxrl_offline.ope import analyze_bandit
from jaxrl_offline.reports.ope import bandit, intervals
from jaxrl_offline.settings import static


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Bandit(OfTable):
    """Judge a policy, or the best of several, against the one that made a table of bandit logs."""

    columns: BanditColumns
    less_is_better: bool = False
    """The reward's column holds a loss, such as weight gained."""
    cost: tuple[str, ...] = ()
    """ACTION=X for each action that has a cost, in the reward's units."""
    bandwidth: float | None = None
    """For continuous actions, the kernel's standard deviation in their units. Unset: from the log's spread and size."""
    resamples: int = static(1000, at_least=1, at_most=1_000_000)
    """Bootstrap resamples."""
    clip: float | None = None
    """Cap on the weights of clipped_ips. Unset: chosen from the data."""
    switch_threshold: float | None = None
    """Largest weight that switch_dr corrects with. Unset: chosen from the data."""
    shrinkage: float | None = None
    """Lambda of dr_shrinkage. Unset: chosen from the data."""
    reward_min: float | None = None
    """The least reward possible, for the lower bound. Unset: 0, or the least logged if that is lower."""


def main(args: list[str]) -> None:
    flags = console.parse(_Bandit, "ope bandit", args)
    flags.check()
    table = read_bandit_table(flags.log, flags.columns)
    given = {"clipped_ips": flags.clip, "switch_dr": flags.switch_threshold, "dr_shrinkage": flags.shrinkage}
    discrete = table.action_names is not None
    analysis = analyze_bandit(
        estimators.bandit.Log(*table[:5]) if discrete else estimators.bandit.ContinuousLog(*table[:4]),
        table.context,
        confidence=flags.confidence,
        resamples=flags.resamples,
        thresholds={name: value for name, value in given.items() if value is not None},
        reward_min=flags.reward_min,
        seed=flags.seed,
        candidates=table.candidates,
        cluster=table.cluster,
        ids=table.ids,
        by=table.by,
        weight=table.weight,
        propensity_model=flags.models,
        reward_model=flags.models,
        bandwidth=flags.bandwidth,
        baseline=table.baseline,
        less_is_better=flags.less_is_better,
        cost=flags.cost,
        outcome=table.outcome,
        action_names=table.action_names,
    )
    if flags.json:
        console.print_json(bandit.bandit_json(analysis, flags.confidence))
    else:
        print(bandit.bandit_text(analysis, flags.confidence))
    if flags.plot:
        intervals.plot_intervals(analysis.estimates, analysis.behavior, analysis.verdict.measure.name, flags.plot)
    if flags.html:
        bandit.bandit_page(analysis, flags.log.name, flags.columns.by).write(flags.html)
