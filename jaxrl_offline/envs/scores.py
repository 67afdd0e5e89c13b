"""Normalised scores (Fu et al. 2020)."""

from collections.abc import Sequence

from jaxrl_offline import tasks


def normalized_score(env: str, episode_return: float, reference: Sequence[float] | None = None) -> float | None:
    """Scales a return to 0 for a random policy and 100 for an expert, by `reference` returns or else by the task's."""
    if not reference and (task := tasks.find(env)):
        reference = task.reference_returns
    if reference is None:
        return None
    random, expert = reference
    return 100 * (episode_return - random) / (expert - random)
