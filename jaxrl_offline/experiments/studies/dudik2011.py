"""Dudik, Langford and Li 2011, section 5.1: a classifier's error, estimated from one random label for each row."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.data.scaling import mean_and_scale
from jaxrl_offline.estimators import bandit
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.io.tables.files.sources import read_table
from jaxrl_offline.settings import static

# RMSE of DM, IPS and DR, measured from the bars of the paper's plot to about 0.005. None is at the axis's floor.
_READ_FROM_PLOT = {
    "ecoli": (0.128, 0.137, 0.098),
    "glass": (0.146, 0.194, 0.142),
    "letter": (0.212, 0.049, 0.030),
    "optdigits": (0.174, 0.023, 0.024),
    "page-blocks": (0.062, None, None),
    "pendigits": (0.203, 0.015, 0.016),
    "satimage": (0.173, 0.021, 0.019),
    "vehicle": (0.279, 0.062, 0.058),
    "yeast": (0.193, 0.099, 0.075),
}
_ESTIMATES = ("ips", "dm ridge", "dr ridge", "dm ours", "dr ours")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Bias and RMSE of DM, IPS and DR on classification sets turned into bandit logs."""

    data_dir: Path
    """A folder with NAME.csv.gz or NAME.csv for each set: numeric features and a column named label."""
    sets: tuple[str, ...] = tuple(_READ_FROM_PLOT)
    """The sets to run."""
    repeats: int = static(500, at_least=2)
    """Logs drawn from each set."""
    seed: int = static(0, at_least=0)


def _read(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    plain = folder / f"{name}.csv"
    table = read_table(plain if plain.exists() else folder / f"{name}.csv.gz", ["label"])
    table.require(["label"], "a header row")
    features = np.column_stack([table.numbers(x) for x in table.names if x != "label"])
    mean, scale = mean_and_scale(features)
    return (features - mean) / scale, np.unique(table.text("label").to_pylist(), return_inverse=True)[1]


def _errors(features: np.ndarray, label: np.ndarray, settings: Settings) -> tuple[float, np.ndarray]:
    """Returns the classifier's true error on the test half, and each estimate's error in every repeat."""
    classes = int(label.max()) + 1
    train, test = np.array_split(np.random.default_rng(settings.seed).permutation(len(label)), 2)
    # With the halves as folds, the test half is predicted by a model of the training half.
    half = np.isin(np.arange(len(label)), test)
    chosen = cross_fitting.probabilities(features, label, classes, half, "linear").predict()[test].argmax(axis=1)
    truth = float(np.mean(chosen != label[test]))

    x = np.pad(features, ((0, 0), (1, 0)), constant_values=1)
    loss = 1 - np.eye(classes)[label]
    ridge = x[test] @ np.linalg.solve(x[train].T @ x[train] + np.eye(x.shape[1]), x[train].T @ loss[train])
    rows = np.arange(len(test))
    context = Context.of(features[test], len(test))
    fold = assign_folds(len(test), settings.seed)

    def one_log(key: jax.Array) -> list[jax.Array]:
        action = np.asarray(jax.random.randint(key, (len(test),), 0, classes))
        reward = 1.0 * (action != label[test])
        agrees = action == chosen
        log = bandit.WeightedLog(reward, 1.0 * classes * agrees, ridge[rows, action], ridge[rows, chosen])
        # Only the rows that agree with the classifier have any weight, so the fit is spent on them.
        fitted = cross_fitting.regression(context, reward, fold, action, classes, "linear", learned=agrees)
        ours = log._replace(logged_hat=fitted.predict(action), target_hat=fitted.predict(chosen))
        return [bandit.ips(log), bandit.dm(log), bandit.dr(log), bandit.dm(ours), bandit.dr(ours)]

    keys = jax.random.split(jax.random.key(settings.seed), settings.repeats)
    return truth, np.array([one_log(key) for key in keys], np.float64) - truth


def run(settings: Settings) -> Report:
    sets = {name: _read(settings.data_dir, name) for name in settings.sets}
    bias: Rows = []
    rmse: Rows = []
    for name, (features, label) in sets.items():
        truth, errors = _errors(features, label, settings)
        means = errors.mean(axis=0)
        spreads = np.sqrt(np.mean(errors**2, axis=0))
        z = np.abs(means) / np.maximum(errors.std(axis=0, ddof=1), 1e-12) * settings.repeats**0.5
        bias.append(
            {
                "set": name,
                "true error": truth,
                **dict(zip(_ESTIMATES, means.round(4), strict=True)),
                "largest z of ips, dr": z[::2].max().round(1),
            }
        )
        published = dict(zip(("plot dm", "plot ips", "plot dr"), _READ_FROM_PLOT.get(name, [None] * 3), strict=True))
        rmse.append({"set": name, **dict(zip(_ESTIMATES, spreads.round(4), strict=True)), **published})

    def draw(axes: Any) -> None:
        for shift, name in enumerate(_ESTIMATES):
            axes.bar(np.arange(len(rmse)) + 0.17 * (shift - 2), column(rmse, name), 0.17, label=name)
        axes.set_xticks(range(len(rmse)), column(rmse, "set"), rotation=30)
        axes.set(ylabel="RMSE", yscale="log")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    wins = {model: sum(row[f"dr {model}"] < row["ips"] for row in rmse) for model in ("ridge", "ours")}
    notes = [
        "ridge is the paper's model, fitted to the fully labelled training half. ours is cross-fitted on each log.",
        f"DR beats IPS in RMSE on {wins['ours']} of {len(rmse)} sets with ours, and on {wins['ridge']} with ridge.",
        "z is a bias in standard errors. The plot columns were read from the paper's figure, to about 0.005, and",
        "depend on its classifier; the one here is logistic regression.",
    ]
    return Report({"Bias": bias, "RMSE": rmse}, notes, draw)
