"""What `improve` returns."""

import dataclasses

from jaxrl_offline.improvement.choosing import Candidate
from jaxrl_offline.ope.policy.comparing import Ranking
from jaxrl_offline.ope.verdict import Verdict


@dataclasses.dataclass(frozen=True)
class Improvement:
    """What `improve` found."""

    run: str
    """The folder of the chosen run if it is better, and otherwise of the safest."""
    page: str
    """The HTML file with the verdict."""
    ranking: Ranking
    """The chosen candidate's estimates, from the episodes that were kept for the verdict."""
    chosen: Candidate
    named: Candidate
    """The candidate that is in `run`."""
    candidates: tuple[Candidate, ...]
    episodes: dict[str, int]
    """How many were used for learning, for choosing and for judging."""

    @property
    def verdict(self) -> Verdict:
        return self.ranking.verdict
