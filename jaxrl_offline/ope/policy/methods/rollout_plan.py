"""Where the rollouts in a model start, how long they go on, and when they count as out of distribution."""

import math

import jax
import numpy as np
from jax import Array

from jaxrl_offline.data import Box
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.dynamics import Ensemble
from jaxrl_offline.ope.policy import model_rollouts
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Inputs
from jaxrl_offline.runs.support import Support

_STEPS_PER_LANE = 60_000
_STARTS = 96, 8192
_ENOUGH_STARTS = 1000  # more repeats of the logged starts would hardly narrow an interval
_TOLERANCE = 10.0
_PROBED_ROWS = 8192
_FAR = 1.5  # times the distance that 99% of the logged states are within
_DRAWN_SHARE = 0.999
_LOGGED_SHARE = 0.97
_LANDMARKS = 256
# A model of smooth dynamics is very exact on the log, and still good a little way off it. These are in standard units.
_LEAST_DISTANCE = 1.0
_LEAST_DISAGREEMENT = 0.1


def steps(inputs: Inputs) -> int:
    """Gives the largest number of steps that a rollout takes."""
    discount = inputs.config.discount
    if discount == 1:
        return inputs.horizon or 10 * int(inputs.data.episode_lengths.max())
    fading = math.ceil(math.log(model_rollouts.NEGLIGIBLE_WEIGHT, discount)) if discount else 1
    return min(fading, inputs.horizon or fading)


def start_episodes(inputs: Inputs) -> np.ndarray:
    """Chooses the episodes that rollouts start from: a sample of them, or each about equally often."""
    data = inputs.data
    length = steps(inputs)
    if data.steps.terminal[data.episode_ends - 1].all():
        length = min(length, int(data.episode_lengths.max()))
    count = int(np.clip(_STEPS_PER_LANE // length, *_STARTS))
    episodes = len(data.episode_ends)
    count = min(count, max(episodes, _ENOUGH_STARTS))
    return np.resize(np.random.default_rng(inputs.seed).permutation(episodes), count - count % episodes or count)


def plan(fits: Fits, episode: np.ndarray) -> model_rollouts.Plan:
    inputs = fits.inputs
    data = inputs.data
    ensemble = fits.model.ensemble
    probed = take(Rows.of(data), np.random.default_rng(inputs.seed).permutation(len(data.usable))[:_PROBED_ROWS])
    drawn, mean_reward = jax.device_get(_first_members_step(ensemble, probed))
    worst = np.quantile(mean_reward, 0.01)
    smoothing = None
    if inputs.smoothing:
        box = data.action_space if isinstance(data.action_space, Box) else None
        bounds = (box.low, box.high) if box else (data.steps.action.min(axis=0), data.steps.action.max(axis=0))
        low, high = np.array(bounds, np.float32)
        smoothing = inputs.smoothing * (high - low) / 2, low, high
    reach = min(steps(inputs), 3 * data.episode_lengths.mean() if not fits.is_cut.any() else np.inf)
    return model_rollouts.Plan(
        ensemble=ensemble,
        starts=data.steps.observation[data.episode_starts[episode]],
        key=jax.random.key(inputs.seed),
        discount=np.float32(inputs.config.discount),
        steps=steps(inputs),
        worst_reward=np.float32(min(worst, 0) if data.steps.terminal.any() else worst),  # it may end at once
        supports=() if data.states else _supports(inputs, ensemble, probed.observation, drawn[probed.continues]),
        usual_disagreement=np.float32(max(ensemble.usual_disagreement, _LEAST_DISAGREEMENT)),
        tolerance=np.float32(np.clip(reach / 10, 1, _TOLERANCE)),
        smoothing=smoothing,
    )


@jax.jit
def _first_members_step(ensemble: Ensemble, rows: Rows) -> tuple[Array, Array]:
    prediction = ensemble.predict(ensemble.member(0), rows.observation, rows.action, rows.time)
    return ensemble.outcome(jax.random.key(0), rows.observation, prediction)[:2]


def _supports(inputs: Inputs, ensemble: Ensemble, seen: np.ndarray, drawn: np.ndarray) -> tuple[Support, Support]:
    """Covers the usual logged states, and the close neighbourhood of all of them, however rare.

    The first takes in the model's own draws, which blur columns such as flags.
    """
    data = inputs.data
    filled = ensemble.scaler.filled
    usual = Support.of(data, ensemble.scaler)
    of_draws = np.quantile(usual.distance(filled(drawn)), _DRAWN_SHARE) if len(drawn) else 0
    landmarks = _farthest_points((filled(seen) - usual.mean) / usual.scale)
    return (
        usual._replace(
            radius=np.asarray(
                max(_FAR, of_draws, _reach_of_episodes(usual, ensemble, inputs)) * usual.radius, np.float32
            )
        ),
        usual._replace(centres=landmarks, radius=np.asarray(_LEAST_DISTANCE, np.float32)),
    )


def _reach_of_episodes(usual: Support, ensemble: Ensemble, inputs: Inputs) -> float:
    """Finds the distance that the logged episodes themselves rarely pass, as those of a robot that falls often do."""
    data = inputs.data
    rows = np.flatnonzero(data.time_of_step < steps(inputs))[: 16 * _PROBED_ROWS]
    pieces = np.array_split(data.steps.observation[rows], 1 + len(rows) // _PROBED_ROWS)
    distance = np.concatenate([usual.distance(ensemble.scaler.filled(piece)) for piece in pieces]).astype(float)
    offset = (distance.max() + 1) * data.episode_of_step[rows]  # starts the running maximum afresh in each episode
    farthest = np.maximum.accumulate(distance + offset) - offset
    weight = float(inputs.config.discount) ** data.time_of_step[rows]
    return float(np.quantile(farthest, _LOGGED_SHARE, weights=weight, method="inverted_cdf"))


def _farthest_points(rows: np.ndarray) -> np.ndarray:
    """Picks rows that cover the rest evenly, each the farthest from those before it (Gonzalez 1985)."""
    picked = [0]
    nearest = np.full(len(rows), np.inf)
    for _ in range(_LANDMARKS - 1):
        nearest = np.minimum(nearest, np.square(rows - rows[picked[-1]]).sum(axis=1))
        picked.append(int(nearest.argmax()))
    return rows[picked]
