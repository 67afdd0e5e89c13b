"""A small MDP with exact values, and the episodes that may judge a run."""

import numpy as np

import jaxrl_offline as jo
from jaxrl_offline.envs.tabular import random_mdp
from jaxrl_offline.ope.policy import candidates
from jaxrl_offline.ope.policy.logs import in_spaces_of
from jaxrl_offline.runs.folder import RunFolder

MDP = random_mdp(states=5, actions=3, ending=0.15)
UNIFORM = np.full(MDP.shape, 1 / 3)
GOOD = 0.7 * MDP.optimal_policy(0.9) + 0.1


def exact(policy, discount, horizon):
    value = np.zeros(len(policy))
    for _ in range(horizon):
        value = np.sum(policy * (MDP.mean_reward + discount * MDP.continuation @ value), axis=1)
    return MDP.start @ value


def episodes_and_warnings(run, table):
    folder = RunFolder(run)
    found = candidates.gather([folder], in_spaces_of(folder, jo.load_dataset(table)))
    return len(found.data.episode_ends), " ".join(*found.warnings.values())
