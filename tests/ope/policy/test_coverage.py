"""What a model's rollouts make of states that the log does not show."""

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline import dynamics
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.experiments.studies.improve.development import swing_up

SMALL = dynamics.Config(members=3, hidden=(32, 32), steps=1500)


def test_a_drift_past_the_logged_states_is_flagged_though_every_step_looks_familiar():
    """The position adds up the pushes, and is earned. The log turns back at 1, so a cliff may lie beyond."""
    rng = np.random.default_rng(0)
    position = np.zeros((200, 31))
    push = rng.uniform(-0.2, 0.2, (200, 30))
    for step in range(30):
        push[:, step] *= np.where(np.abs(position[:, step] + push[:, step]) > 1, -1, 1)
        position[:, step + 1] = position[:, step] + push[:, step]
    here, last = position[:, :-1].ravel(), np.arange(6000) % 30 == 29
    data = jo.Dataset.from_arrays(here, push.ravel(), here, 0 * last, last, position[:, 1:].ravel())
    policies = {"onwards": lambda x: 0 * x + 0.15, "stops": lambda x: 0.15 * (x < 0.5)}
    ranking = rank_policies(policies, data, fqe.Config(1), estimator="model", horizon=30, dynamics=SMALL)
    stops, onwards = ranking.policies
    assert (ranking.verdict.outcome, ranking.verdict.candidate) == ("better", "stops")
    assert stops.estimate.value == pytest.approx(0.15 * (1 + 2 + 3) + 26 * 0.6, abs=1)
    assert "leave the data" in onwards.diagnostics.warnings[0] and onwards.estimate.low < 0


@pytest.mark.slow
def test_an_exact_model_is_believed_a_little_way_off_a_competent_log():
    rng = np.random.default_rng(0)
    data = jo.collect("Pendulum-v1", episodes=60, policy=lambda x: swing_up(rng, x, noise=0.4))

    def leaning(observation):
        return np.clip(swing_up(rng, np.asarray(observation), noise=0) + 1.5 * (observation[:, :1] > 0.8), -2, 2)

    [found] = rank_policies({"leaning": leaning}, data, estimator="model", horizon=200).policies
    truth = jo.evaluate(leaning, "Pendulum-v1", 200, 1, 0.99).return_mean
    assert found.estimate.low < truth < found.estimate.high < found.estimate.low + 150
    assert not found.diagnostics.warnings


def test_a_dose_a_little_past_what_such_patients_got_is_flagged():
    """The log gives 4 to 5 for each kilogram, so a dose can be ordinary and yet never tried at that weight."""
    rng = np.random.default_rng(0)
    weight = rng.uniform(45, 110, 4000)
    share = rng.uniform(4, 5, 4000)
    data = jo.Dataset.from_arrays(weight, weight * share, share + 0.3 * rng.normal(size=4000), np.ones(4000))
    doses = {"within": 4.9 * weight, "past": np.where(weight < 50, 5.3, 4.9) * weight}
    ranking = rank_policies(doses, data, fqe.Config(steps=1000, hidden=(32,)), estimator="fqe")
    warnings = {own.name: " ".join(own.diagnostics.warnings) for own in ranking.policies}
    assert not warnings["within"] and "beyond the range that was logged" in warnings["past"]
    assert (ranking.verdict.outcome, ranking.verdict.candidate) == ("better", "within")
