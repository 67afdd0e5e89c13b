"""jaxrl-offline ope mean, and jaxrl-offline ope effect"""

import dataclasses
import math

from jaxrl_offline.cli import console
from jaxrl_offline.cli.ope import OfTable
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.io.tables.context import ContextColumns
from jaxrl_offline.ope.bandit.effects import Among, analyze_effects
from jaxrl_offline.ope.bandit.mean import analyze_mean
from jaxrl_offline.reports.ope import effects as effect_reports
from jaxrl_offline.reports.ope import mean as mean_reports
from jaxrl_offline.reports.ope.intervals import plot_intervals


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Mean(OfTable):
    """Estimate the mean of an outcome that some rows lack."""

    outcome: str = "outcome"
    """Column of the outcome. An empty cell is a missing one."""
    columns: ContextColumns


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Effect(OfTable):
    """Estimate each action's average effect on an outcome, against a baseline action."""

    action: str = "action"
    """Column of the action or treatment: a name or a number."""
    reward: str = "reward"
    """Column of the outcome. An empty cell is a missing one, and is weighted for."""
    baseline: str | None = None
    """The action to compare with. Unset: one with a name such as control, placebo, none or 0, or else the first."""
    among: Among = "all"
    """Average each effect over all rows, or over those that were given the action."""
    propensity: str | None = None
    """Column of the known probability of the action that each row was given. Unset: estimated from the context."""
    less_is_better: bool = False
    """Say on the page that a lower outcome is better. Unset: it says only higher or lower."""
    columns: ContextColumns


def mean(args: list[str]) -> None:
    flags = console.parse(_Mean, "ope mean", args)
    flags.check()
    analysis = analyze_mean(
        flags.log,
        flags.outcome,
        models=flags.models,
        confidence=flags.confidence,
        seed=flags.seed,
        **vars(flags.columns),
    )
    if flags.json:
        console.print_json(mean_reports.mean_json(analysis))
    else:
        print(mean_reports.mean_text(analysis))
    if flags.plot:
        means = {"all rows": analysis.estimates["dr"]} | {x.name: x.estimate for x in analysis.subgroups}
        plot_intervals(means, analysis.estimates["naive"], f"mean {analysis.outcome}", flags.plot, "the known outcomes")
    if flags.html:
        mean_reports.mean_page(analysis, flags.log.name).write(flags.html)


def effect(args: list[str]) -> None:
    flags = console.parse(_Effect, "ope effect", args)
    flags.check()
    keywords = {
        name: getattr(flags, name) for name in ("baseline", "among", "propensity", "models", "confidence", "seed")
    }
    analysis = analyze_effects(flags.log, flags.action, flags.reward, **keywords, **vars(flags.columns))
    if flags.json:
        console.print_json(effect_reports.effects_json(analysis))
    else:
        print(effect_reports.effects_text(analysis))
    if flags.plot:
        effects = {x.action: x.estimate for x in analysis.effects}
        none = Estimate(0, math.nan, math.nan)
        plot_intervals(effects, none, f"change in mean {analysis.outcome}", flags.plot, analysis.baseline)
    if flags.html:
        effect_reports.effects_page(analysis, flags.log.name, flags.less_is_better).write(flags.html)
