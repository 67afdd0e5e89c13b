"""Tuning with no simulator: a sweep, a choice among its checkpoints from held-out episodes, and only then rollouts."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from jaxrl_offline import sweeps
from jaxrl_offline.experiments.benchmarks import snapshots
from jaxrl_offline.experiments.benchmarks.snapshots import Body, Snapshot
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.io.sources import save_dataset
from jaxrl_offline.ope import Ranking, judge_policies
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import static


@dataclasses.dataclass(frozen=True)
class Settings:
    """A sweep of TD3+BC on a locomotion log, whose checkpoints ope policy chooses among."""

    policies: Path
    """A folder of dope_BODY_N.npz, of which 1 to 5 make the log."""
    body: Body = "halfcheetah"
    rows: int = static(150_000, at_least=1000)
    """Rows in the log. Half of its episodes are held out."""
    alphas: tuple[float, ...] = static((0.1, 1.0, 2.5, 10.0), at_least=0)
    """Values of TD3+BC's alpha, with one run for each."""
    checkpoints: int = static(5, at_least=2)
    """Checkpoints of each run."""
    keep_every: int = static(2000, at_least=1)
    """Gradient steps between checkpoints."""
    rollouts: int = static(16, at_least=1)
    """Episodes for each checkpoint's true value."""
    steps: int | None = static(None, at_least=25)
    """Gradient steps of every network of ope policy, to shorten the run. Unset: their defaults."""
    seed: int = static(0, at_least=0)


def _judged(settings: Settings, folder: Path) -> Ranking:
    loggers = [Snapshot.read(settings.policies, settings.body, number) for number in range(1, 6)]
    data = snapshots.sampled_log(f"d4rl:{settings.body}", loggers, settings.rows, settings.seed)
    save_dataset(dataclasses.replace(data, env=None), folder / "log.hdf5")
    sweeps.sweep(
        "td3bc",
        folder / "log.hdf5",
        folder / "runs",
        {"hidden": (128, 128)},
        sweeps.Search(grid={"alpha": list(settings.alphas)}),
        steps=settings.checkpoints * settings.keep_every,
        keep_every=settings.keep_every,
        holdout=0.5,
        seeds=(settings.seed,),
    )
    shortened: dict[str, Any] = {"steps": settings.steps, "dynamics_steps": settings.steps} if settings.steps else {}
    return judge_policies(folder / "runs", step="all", **shortened)


def run(settings: Settings) -> Report:
    rows: Rows = []
    with tempfile.TemporaryDirectory() as scratch:
        ranking = _judged(settings, Path(scratch))
        for ranked in ranking.policies:
            path, _, step = ranked.name.rpartition("@")
            policy = load_policy(path, step=int(step))
            row = {"run": Path(path).parent.name, "step": int(step)}
            row |= ranked.estimate._asdict()
            row["rollouts"] = snapshots.true_value(
                policy, f"d4rl:{settings.body}", settings.rollouts, settings.seed + 1
            )
            rows.append(row | {"warnings": len(ranked.diagnostics.warnings)})

    truth = np.array(column(rows, "rollouts"))
    is_last = np.array(column(rows, "step")) == settings.checkpoints * settings.keep_every
    chosen = [ranked.name for ranked in ranking.policies].index(ranking.verdict.candidate)
    values = {"the best": truth.max(), "from the log": truth[chosen]}
    values |= {"a run's last, on average": truth[is_last].mean(), "at random, on average": truth.mean()}
    choices = [
        {"choice": x, "rollouts": own, "regret": (truth.max() - own) / np.ptp(truth)} for x, own in values.items()
    ]

    def draw(axes: Any) -> None:
        axes.axline((truth[chosen], truth[chosen]), slope=1, color="0.7")
        axes.vlines(truth, column(rows, "low"), column(rows, "high"))
        axes.plot(truth, column(rows, "value"), "o")
        axes.set(xlabel="discounted return in rollouts", ylabel="estimate from the log")

    notes = [
        f"Verdict: {ranking.verdict.outcome}. The logging policy is worth {ranking.behavior.value:.4g}.",
        f"Spearman correlation: {spearmanr(column(rows, 'value'), truth).statistic:.2f}.",
        *ranking.notes,
    ]
    return Report({"Checkpoints": rows, "Choices": choices}, notes, draw)
