"""Worlds of one decision a row, judged by `ope bandit`."""

from jaxrl_offline.experiments.false_gains.world import World

WORLDS: dict[str, World] = {}
