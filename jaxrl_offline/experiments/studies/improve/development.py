"""The worlds on which the method of `improve` was settled."""

import dataclasses
import functools

import numpy as np
from numpy.random import Generator

from jaxrl_offline.experiments.studies.improve.world import Outcome, Process, World, draw, in_simulator


def _patients(rng: Generator, count: int) -> np.ndarray:
    """Draws each patient's severity, frailty, and a reading that means nothing."""
    return np.column_stack([rng.normal(1, 0.7, count), rng.uniform(0, 1, count), rng.normal(size=count)])


def _visit(rng: Generator, state: np.ndarray, action: np.ndarray, effect: float) -> Outcome:
    """The strong treatment helps most, but is hard on the frail. A patient who is well enough is discharged."""
    severity, frailty, _ = state.T
    relief = effect * np.choose(action, [-0.1, 0.1, 0.45 - 0.5 * frailty]) + 0.05
    following = 0.95 * severity - relief + 0.3 * rng.normal(size=len(state))
    is_well = following < -0.5
    reward = 2 * is_well - 0.6 * following - 0.1 * effect * action
    return np.column_stack([following, frailty, rng.normal(size=len(state))]), reward, is_well


def _by_severity(rng: Generator, state: np.ndarray) -> np.ndarray:
    return draw(rng, (state[:, :1] - 1.2) * np.array([-0.8, 0, 0.8]))


def _sick_leave(state: np.ndarray) -> np.ndarray:
    return 0.2 / (1 + np.exp(-2.5 * (state[:, 0] - 1.4)))


CLINIC = Process(_patients, functools.partial(_visit, effect=1), _by_severity, 3000, 10, _sick_leave)
PLACEBO = dataclasses.replace(CLINIC, step=functools.partial(_visit, effect=0))


def _offer(rng: Generator, state: np.ndarray, action: np.ndarray) -> Outcome:
    lift = np.choose(action, [0, 0.1 * np.sign(state[:, 0]), 0.08 * state[:, 1] * state[:, 2]])
    return state, 1.0 * (rng.random(len(state)) < 0.3 + 0.05 * state[:, 3] + lift), True


_OFFERS = Process(
    start=lambda rng, count: rng.normal(size=(count, 6)),
    step=_offer,
    logger=lambda rng, state: draw(rng, state[:, 3:4] * np.array([-0.5, 0, 0.5])),
    episodes=20_000,
    horizon=1,
)


def swing_up(rng: Generator, observation: np.ndarray, noise: float) -> np.ndarray:
    """Pumps energy into a pendulum, and holds it with a PD controller near the top."""
    cosine, sine, speed = observation.T
    energy = speed**2 / 2 + 15 * (cosine - 1)
    torque = np.where(cosine > 0.8, -10 * np.arctan2(sine, cosine) - 2 * speed, -0.5 * energy * np.sign(speed))
    return np.clip(torque.clip(-2, 2) + noise * rng.normal(size=len(torque)), -2, 2)[:, None]


def _uniform_torque(rng: Generator, observation: np.ndarray) -> np.ndarray:
    return rng.uniform(-2, 2, (len(observation), 1))


WORLDS: dict[str, World] = {
    "clinic": CLINIC.world("three treatments that follow severity, over ten visits, and the sickest drop out"),
    "placebo": PLACEBO.world("the clinic, if no treatment had any effect"),
    "offers": _OFFERS.world("one of three offers to each of 20,000 customers"),
    "pendulum-random": in_simulator("Pendulum under uniform torques", "Pendulum-v1", _uniform_torque, 40_000, 100),
    "pendulum-good": in_simulator(
        "Pendulum under a good controller with noise",
        "Pendulum-v1",
        functools.partial(swing_up, noise=0.4),
        40_000,
        100,
    ),
}
