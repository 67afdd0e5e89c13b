"""Off-policy estimates for the runs of a comparison."""

import dataclasses
import logging
from typing import Any

from jaxrl_offline import estimators, training
from jaxrl_offline.data import load_dataset
from jaxrl_offline.data.sources import Source
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import fqe
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.records import Record, grouped

_log = logging.getLogger(__name__)


def with_estimates(
    comparison: Comparison, data: Source = None, config: fqe.Config | None = None, agent: Any = None, **reading: Any
) -> Comparison:
    """Judges each finished run on `data`, or else on its own. Where it has no simulator, that becomes its value."""
    if comparison.best:
        raise InputError("Only a run's last policy is stored, so --ope cannot judge the --best checkpoint")
    by_dataset = grouped(comparison.records, lambda run: run.dataset)
    if data is not None and len({run.description["data"]["fingerprint"] for run in comparison.records}) > 1:
        raise InputError("--data is for runs that were trained on one dataset, and these were trained on several")
    records = []
    notes = list(comparison.notes)
    for dataset, runs in by_dataset.items():
        ranked = {}
        if finished := [run for run in runs if run.result.status == "finished"]:
            _log.info(f"{dataset}: estimating the values of {len(finished)} runs.")
            ranking = _rank(finished, data, config, agent, reading)
            ranked = {policy.name: policy for policy in ranking.policies}
            notes.append(f"{dataset}: estimates are by {ranking.estimator.upper()}. {' '.join(ranking.notes)}")
        for run in runs:
            changes: dict[str, Any] = {}
            if found := ranked.get(str(run.folder.path)):
                changes = {"estimate": tuple(found.estimate), "warnings": run.warnings + found.diagnostics.warnings}
            if run.description["env"] is None:
                changes |= {"measure": "estimate", "value": found and found.estimate.value}
            records.append(dataclasses.replace(run, **changes))
    return Comparison(records, notes=tuple(notes))


def _rank(runs: list[Record], data: Source, config: fqe.Config | None, agent: Any, reading: dict) -> estimators.Ranking:
    own = runs[0].description["data"]
    try:
        logged = load_dataset(own["source"] if data is None else data, **reading)
    except InputError as error:
        raise InputError(f"{error}. Name the logs to judge on with --data") if data is None else error from None
    policies, logged = training.candidates([run.folder.path for run in runs], logged, agent)
    if data is None and logged.fingerprint != own["fingerprint"]:
        raise InputError(
            f"{own['source']} is not what the runs were trained on. To judge on it anyway, give it as --data"
        )
    return estimators.rank_policies(policies, logged, config)
