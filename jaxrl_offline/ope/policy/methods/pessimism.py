"""How much of each policy's value in a model rests on steps that are out of distribution."""

from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.ope.policy import model_rollouts
from jaxrl_offline.ope.policy.model_rollouts import NOISY_LANES

# These are shares of a policy's steps. Across a pair of them, the plain value gives way to the pessimistic.
_WARNED_SHARE = 0.2
_PESSIMISM_SHARES = 0.3, 0.5
_FRAGILE_SHARES = 0.1, 0.2


class Pessimism(NamedTuple):
    """Each field has an entry for each policy."""

    share: np.ndarray
    """The share of the noisy rollouts' discounted steps that are out of distribution."""
    share_without_noise: np.ndarray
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
        without_noise, share = (
            found.out_of_distribution_steps[:, lanes].sum(axis=(1, 2)) / steps[:, lanes].sum(axis=(1, 2))
            for lanes in (calm, noisy)
        )
        of_noise = (found.plain[:, calm] - found.plain[:, members:]).mean(axis=(1, 2))
        of_leaving = (found.plain[:, members:] - found.pessimistic[:, noisy]).mean(axis=(1, 2))
        # The log's own rare steps raise alarms too, and it does show what follows those.
        excess = 1 - np.minimum(_false_alarms(gap, plan, data) / np.maximum(share, 1e-9), 1)
        return cls(share, without_noise, of_noise + excess * of_leaving)

    @property
    def of_value(self) -> np.ndarray:
        """What comes off the plain value where it is reported."""
        return np.interp(self.share, _PESSIMISM_SHARES, [0, 1]) * self.at_stake

    @property
    def of_choice(self) -> np.ndarray:
        """What comes off it where a winner is picked. That also counts against a policy that noise alone trips up."""
        fragility = np.interp(self.share - self.share_without_noise, _FRAGILE_SHARES, [0, 1])
        return np.maximum(fragility, np.interp(self.share, _PESSIMISM_SHARES, [0, 1])) * self.at_stake

    @property
    def out_of_support(self) -> np.ndarray:
        return ~(self.share < _PESSIMISM_SHARES[0])

    def warnings(self) -> list[list[str]]:
        return [
            [] if share < _WARNED_SHARE else [f"its rollouts leave the data for {share:.0%} of their steps"]
            for share in self.share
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
