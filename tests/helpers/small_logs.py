"""Small logs whose every row is known."""

import gymnasium
import numpy as np
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.data.folds import assign_folds

FIELDS = "observations", "actions", "rewards", "terminals", "timeouts", "next_observations"
SEEDS = st.integers(0, 2**32 - 1)
EPISODES = st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=6)


def numbered(episodes, stored_successors):
    """Episodes of (length, terminal) whose observation 100 e + t says where it belongs."""
    rows = [(100 * e + t, t == n - 1, end) for e, (n, end) in enumerate(episodes) for t in range(n)]
    observation, last, end = map(np.array, zip(*rows, strict=True))
    following = observation + 1 if stored_successors else None
    return jo.Dataset.from_arrays(
        observation, observation / 7, observation, last & end, last & ~end, following, -observation
    )


def vector_log(name, mode, actions, **settings):
    """What a vector of one environment returns, where `actions(env)` gives the actions."""
    env = gymnasium.make_vec(name, 1, "sync", {"autoreset_mode": mode}, **settings)
    observation, _ = env.reset(seed=0)
    env.action_space.seed(0)
    rows = []
    for action in actions(env):
        following, *outcome, _ = env.step(action)
        rows.append((observation, action, *outcome, following))
        observation = following
    return dict(zip(FIELDS, map(np.concatenate, zip(*rows, strict=True)), strict=True))


ROWS = 3000
FOLD = assign_folds(ROWS)
