"""Finite MDPs whose values can be solved exactly, as ground truth for experiments and tests."""

import dataclasses
import importlib.util
from pathlib import Path

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.errors import require_extra


@dataclasses.dataclass(frozen=True)
class TabularMDP:
    transition: np.ndarray
    """The transition probabilities, of shape (states, actions, states)."""
    reward: np.ndarray
    """The reward of each transition. It broadcasts to the shape of `transition`."""
    start: np.ndarray
    terminal: np.ndarray
    """Which states end an episode on entry."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.transition.shape[0], self.transition.shape[1]

    @property
    def continuation(self) -> np.ndarray:
        """The transition probabilities without those that end the episode."""
        return self.transition * ~self.terminal * ~self.terminal[:, None, None]

    @property
    def mean_reward(self) -> np.ndarray:
        return (self.transition * self.reward).sum(axis=-1) * ~self.terminal[:, None]

    def q_values(self, policy: np.ndarray, discount: float) -> np.ndarray:
        """Returns the exact Q-values of a policy, given as a (states, actions) table of probabilities."""
        from jaxrl_offline import linear
        from jaxrl_offline._util.float64 import float64

        with float64():
            return np.asarray(linear.policy_evaluation(self.continuation, self.mean_reward, policy, discount))

    def value(self, policy: np.ndarray, discount: float) -> float:
        return float(self.start @ np.sum(policy * self.q_values(policy, discount), axis=1))

    def optimal_policy(self, discount: float, allowed: np.ndarray | bool = True) -> np.ndarray:
        """Finds the optimal policy by policy iteration over the allowed actions."""
        choice = np.broadcast_to(allowed, self.shape).argmax(axis=1)
        while True:
            policy = np.eye(self.shape[1])[choice]
            q = np.where(allowed, self.q_values(policy, discount), -np.inf)
            improves = q.max(axis=1) > q[np.arange(len(q)), choice] + 1e-9
            if not improves.any():
                return policy
            choice = np.where(improves, q.argmax(axis=1), choice)

    def simulate(self, policy: np.ndarray, episodes: int, seed: int = 0, time_limit: int = 500) -> Dataset:
        rng = np.random.default_rng(seed)

        def draw(probs: np.ndarray) -> np.ndarray:
            cumulative = probs.cumsum(axis=1)
            return (cumulative > rng.random((len(probs), 1)) * cumulative[:, -1:]).argmax(axis=1)

        episode = np.arange(episodes)
        state = draw(np.tile(self.start, (episodes, 1)))
        rows = []
        for time in range(time_limit):
            action = draw(policy[state])
            following = draw(self.transition[state, action])
            ends = self.terminal[following]
            rows.append((episode, state, action, following, np.full(len(state), time + 1 == time_limit)))
            episode = episode[~ends]
            state = following[~ends]
            if not len(state):
                break
        episode, *fields = map(np.concatenate, zip(*rows, strict=True))
        state, action, following, timeout = (field[episode.argsort(kind="stable")] for field in fields)
        reward = np.broadcast_to(self.reward, self.transition.shape)[state, action, following]
        logged = state, action, reward, self.terminal[following], timeout, following, np.log(policy[state, action])
        return Dataset.from_arrays(*logged, action_space=Discrete(self.shape[1]), states=self.shape[0], resets="flags")


def random_mdp(states: int, actions: int, ending: float, seed: int = 0) -> TabularMDP:
    """Makes a sparse random MDP with rewards in [0, 1]. Each step ends the episode with probability `ending`."""
    rng = np.random.default_rng(seed)
    transition = np.full((states + 1, actions, states + 1), ending, float)
    transition[..., :-1] = (1 - ending) * rng.dirichlet(np.full(states, 0.3), (states + 1, actions))
    start = np.append(np.full(states, 1 / states), 0)
    return TabularMDP(transition, rng.uniform(size=transition.shape), start, start == 0)


def icu_sepsis() -> tuple[TabularMDP, np.ndarray]:
    """Loads ICU-Sepsis (Choudhary, Gupta and Thomas 2024), estimated from MIMIC-III, and its clinicians' policy."""
    require_extra("icu_sepsis", "sepsis", "ICU-Sepsis")
    # Found without importing the package, which would load the legacy gym.
    package = importlib.util.find_spec("icu_sepsis")
    assert package is not None and package.origin is not None
    with np.load(Path(package.origin).parent / "envs/assets/dynamics.npz") as arrays:
        clinicians = arrays["expert_policy"]
        terminal = clinicians.sum(axis=1) == 0
        mdp = TabularMDP(arrays["tx_mat"], arrays["r_mat"], arrays["d_0"], terminal)
    return mdp, np.where(terminal[:, None], 1 / clinicians.shape[1], clinicians)
