"""Trains the discrete agents on CartPole episodes of a simple rule that acts at random 60% of the time."""

from pathlib import Path

import numpy as np
import tyro

import jaxrl_offline as jo
from jaxrl_offline.reports.text import text_table


def follow_the_pole(observation):
    return (observation[:, 2] + 0.5 * observation[:, 3] > 0).astype(int)


def main(agents: tuple[str, ...] = ("cql",), seeds: tuple[int, ...] = (0, 1, 2), out: Path = Path("runs/cartpole")):
    data = jo.collect("CartPole-v1", episodes=200, policy=follow_the_pole, noise=0.6)
    rows = [("the data", data.episode_returns.mean(), None, None)]
    for agent in agents:
        runs = jo.train(agent, data, out / agent, env="CartPole-v1", steps=10_000, seeds=seeds, progress=True)
        returns = np.array([run.return_mean for run in runs], float)
        rows.append((agent, returns.mean(), returns.min(), returns.max()))
    print(text_table(["policy", "return", "worst seed", "best seed"], rows))


if __name__ == "__main__":
    tyro.cli(main)
