"""How much of each policy's value in a model rests on steps that are out of distribution."""

from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.ope.policy import model_rollouts
from jaxrl_offline.ope.policy.model_rollouts import NOISY_LANES

# These are shares of a policy's steps. Across a pair of them, the plain value gives way to the pessimistic.
_WARNED_SHARE = 0.2  # with noise; without, the warning comes with the pessimism
_PESSIMISM_SHARES = 0.3, 0.5
_FRAGILE_SHARES = 0.1, 0.2


class Pessimism(NamedTuple):
    """Each field has an entry for each policy."""

    share_without_noise: np.ndarray
    """The share of the rollouts' discounted steps that are out of distribution."""
    share_with_noise: np.ndarray
    at_stake: np.ndarray
    """The plain value less the pessimistic."""

    @classmethod
    def of(
        cls, found: model_rollouts.Returns, gap: np.ndarray, plan: model_rollouts.Plan, data: Dataset
    ) -> "Pessimism":
        """`found` has the policy on its first axis. `gap` is the members' disagreement at each logged step."""
        members = plan.ensemble.members
        calm, noisy = slice(NOISY_LANES), slice(NOISY_LANES, None)
        steps = found.steps[:, model_rollouts.watched_lanes(members)]
        without_noise, with_noise = (
            found.out_of_distribution_steps[:, lanes].sum(axis=(1, 2)) / steps[:, lanes].sum(axis=(1, 2))
            for lanes in (calm, noisy)
        )
        calmly, noisily = ((found.plain[:, calm] - found.pessimistic[:, x]).mean(axis=(1, 2)) for x in (calm, noisy))
        # The log's own rare steps raise alarms too, and it does show what follows those.
        calmly *= 1 - np.minimum(_false_alarms(gap, plan, data) / np.maximum(without_noise, 1e-9), 1)
        return cls(without_noise, with_noise, np.where(np.abs(noisily) > calmly, noisily, calmly))

    @property
    def share(self) -> np.ndarray:
        return np.maximum(self.share_without_noise, self.share_with_noise)

    @property
    def of_value(self) -> np.ndarray:
        """What comes off the plain value where it is reported."""
        return np.interp(self.share, _PESSIMISM_SHARES, [0, 1]) * self.at_stake

    @property
    def of_choice(self) -> np.ndarray:
        """What comes off it where a winner is picked. That also counts against a policy that noise alone trips up."""
        fragility = np.interp(self.share_with_noise - self.share_without_noise, _FRAGILE_SHARES, [0, 1])
        return np.maximum(fragility, np.interp(self.share, _PESSIMISM_SHARES, [0, 1])) * self.at_stake

    @property
    def out_of_support(self) -> np.ndarray:
        return ~(self.share < _PESSIMISM_SHARES[0])

    def warnings(self) -> list[list[str]]:
        is_warned = self.out_of_support | (self.share_with_noise >= _WARNED_SHARE)
        return [
            [f"its rollouts leave the data for {share:.0%} of their steps"] if warned else []
            for share, warned in zip(self.share, is_warned, strict=True)
        ]


def _false_alarms(gap: np.ndarray, plan: model_rollouts.Plan, data: Dataset) -> float:
    """Gives the share of the logged steps themselves that the members' disagreement would put out of distribution."""
    episodes, time = data.episode_starts, data.time_of_step
    cusum = np.zeros((len(episodes), gap.shape[1]))
    alarms = 0.0
    for step in range(min(plan.steps, time.max() + 1)):
        live = np.flatnonzero(data.episode_lengths > step)
        relative = np.log(np.maximum(gap[episodes[live] + step], 1e-30) / plan.usual_disagreement)
        cusum[live] = np.where(cusum[live] > plan.tolerance, np.inf, np.maximum(cusum[live] + relative, 0))
        alarms += plan.discount**step * np.sum(cusum[live] > plan.tolerance) / gap.shape[1]
    return float(alarms / np.sum(plan.discount**time))
