"""Off-policy estimates for the runs of a comparison."""

import dataclasses
import logging
from typing import Any, Literal

from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import fqe
from jaxrl_offline.io.sources import Source
from jaxrl_offline.ope import judge_policies
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.ope.verdict import verdict_lines
from jaxrl_offline.reports.records import grouped

_log = logging.getLogger(__name__)


def with_estimates(
    comparison: Comparison,
    data: Source = None,
    config: fqe.Config | None = None,
    agent: Any = None,
    horizon: int | Literal["unlimited"] | None = None,
    assume_unseen: bool = False,
    estimator: Method = "auto",
    **reading: Any,
) -> Comparison:
    """Adds off-policy estimates for the finished runs, from `data` or else from the episodes that each held out.

    For a run with no simulator, the estimate becomes its value.
    """
    if comparison.best:
        raise InputError(
            "--ope judges each run's last policy, not its --best. For checkpoints, use ope policy --step all"
        )
    by_dataset = grouped(comparison.records, lambda run: run.dataset)
    if data is not None and len({run.record.data.fingerprint for run in comparison.records}) > 1:
        raise InputError("--data is for runs that were trained on one dataset, and these were trained on several")
    records = []
    notes = list(comparison.notes)
    for dataset, runs in by_dataset.items():
        ranked = {}
        if finished := [run for run in runs if run.result.status == "finished"]:
            _log.info(f"{dataset}: estimating the values of {len(finished)} runs.")
            folders = [run.folder for run in finished]
            flags: dict[str, Any] = (
                vars(config or fqe.Config()) | reading | {"horizon": horizon, "estimator": estimator}
            )
            ranking = judge_policies(folders, data, agent=agent, assume_unseen=assume_unseen, **flags)
            # In a table of runs more is always better.
            sign = ranking.verdict.measure.sign
            ranked = {x.name: dataclasses.replace(x, estimate=x.estimate.times(sign)) for x in ranking.policies}
            said = " ".join(ranking.notes) + f" The table shows minus the {ranking.verdict.measure.name}." * (sign < 0)
            notes.append(f"{dataset}: {' '.join(verdict_lines(ranking.verdict, ranking.sensitivity))}")
            notes.append(f"{dataset}: estimates are by {ranking.estimator.upper()}. {said}")
        for run in runs:
            changes: dict[str, Any] = {}
            if found := ranked.get(str(run.folder.path)):
                changes = {"estimate": tuple(found.estimate), "warnings": run.warnings + found.diagnostics.warnings}
            if run.record.env is None:
                changes |= {"measure": "estimate", "value": found and found.estimate.value}
            records.append(dataclasses.replace(run, **changes))
    return Comparison(records, notes=tuple(notes))
