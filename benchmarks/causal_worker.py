"""Runs DoubleML and EconML for one_step.py, in their own environment. Each line of input is a job and a file."""

import sys
import time
import warnings

import doubleml
import numpy as np
from econml.policy import DRPolicyTree
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

MODELS = {
    "linear": lambda: (LinearRegression(), LogisticRegression(max_iter=1000)),
    "forests": lambda: (RandomForestRegressor(min_samples_leaf=5), RandomForestClassifier(min_samples_leaf=5)),
    "lightgbm": lambda: (LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1)),
}


def mean(log, models):
    seen = ~np.isnan(log["y"])
    data = doubleml.DoubleMLData.from_arrays(log["x"], np.nan_to_num(log["y"]), 1.0 * seen)
    fitted = doubleml.DoubleMLAPO(data, *MODELS[models](), treatment_level=1).fit()
    return np.append(fitted.coef, fitted.confint().to_numpy())


def tree(log, models):
    outcome, propensity = MODELS[models]()
    # Honest splitting is its default. With LightGBM it is off, which gives the search every row.
    own = DRPolicyTree(model_regression=outcome, model_propensity=propensity, max_depth=2, honest=models != "lightgbm")
    return np.unique(log["action"])[own.fit(log["y"], log["action"], X=log["x"]).predict(log["fresh"])]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("ready", flush=True)
    for line in sys.stdin:
        job, models, path = line.strip().split(" ", 2)
        log = dict(np.load(path))
        np.random.seed(0)
        started = time.perf_counter()
        answer = {"mean": mean, "tree": tree}[job](log, models)
        seconds = time.perf_counter() - started
        np.save(f"{path}.npy", answer)
        print(seconds, flush=True)
