"""jaxrl-offline ope policy"""

import dataclasses
import logging
from pathlib import Path
from typing import Literal

import tyro

from jaxrl_offline import estimators, settings
from jaxrl_offline.cli import console
from jaxrl_offline.cli.ope import Judging
from jaxrl_offline.data import Reading, load_dataset
from jaxrl_offline.estimators import fqe
from jaxrl_offline.reports import ope, ope_policy
from jaxrl_offline.settings import static

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Policy(Judging):
    """Rank trained runs from logged episodes, with no simulator."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """Runs, or folders of runs."""
    data: str
    """The logged episodes."""
    model: fqe.Config
    reading: Reading
    estimator: Literal["auto", "fqe", "wdr"] = "auto"
    """auto takes weighted DR where the policies have probabilities, and fitted Q evaluation otherwise."""
    smoothing: float = 0.0
    """Judge continuous policies with this much noise, as a share of half the action range, to give them a density."""
    stochastic: bool = False
    """Judge discrete policies as they would sample from their probabilities, not by their likeliest action."""
    fits: int = static(4, at_least=3, at_most=100)
    """Q-networks for each policy: resamples for fqe, folds for wdr."""
    agent: Path | None = None
    """The file of the runs' agent, if it is not built in."""


def main(args: list[str]) -> None:
    from jaxrl_offline import training

    flags = console.parse(_Policy, "ope policy", args)
    flags.check()
    settings.check(flags.model)
    logged = load_dataset(flags.data, **vars(flags.reading))
    policies, logged = training.candidates(flags.runs, logged, flags.agent, flags.stochastic)
    _log.info(f"Fitting {flags.fits} Q-networks for {flags.model.steps:,} steps for each policy and for the log's own.")
    ranking = estimators.rank_policies(
        policies,
        logged,
        flags.model,
        estimator=flags.estimator,
        smoothing=flags.smoothing,
        fits=flags.fits,
        confidence=flags.confidence,
        seed=flags.seed,
    )
    if flags.json:
        console.print_json(ope_policy.ranking_json(ranking, flags.confidence))
    else:
        print(ope_policy.ranking_text(ranking, flags.confidence))
    if flags.plot:
        estimates = {ranked.name: ranked.estimate for ranked in ranking.policies}
        ope.plot_intervals(estimates, ranking.behavior, f"return, discounted by {ranking.discount:g}", flags.plot)
