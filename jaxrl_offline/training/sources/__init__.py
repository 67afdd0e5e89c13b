"""Where the loop gets its rows: from the log in memory, from windows of it, or from a simulator as well."""

import dataclasses
from typing import Any, Protocol

from jaxrl_offline.agents import Replay


class Source(Protocol):
    @property
    def follows_policy(self) -> bool:
        """Whether its rows depend on the agent's state. They then change every few steps."""

    def replay_at(self, step: int, state: Any) -> Replay:
        """Returns the rows that this gradient step draws from. `state` is the stack's state before the step."""

    def next_change(self, step: int) -> int | None:
        """Returns the first later step that draws from other rows, or None if there is none."""

    def metrics(self) -> dict[str, float]:
        """Returns what it adds to a row of metrics."""

    def to_save(self) -> dict[str, Any]:
        """Returns the arrays that it needs in order to resume, which are saved with the run's state."""

    def close(self) -> None:
        """Ends its threads or simulators."""


@dataclasses.dataclass(frozen=True)
class InMemory:
    """The whole log, which is on the device from the start."""

    replay: Replay
    follows_policy = False

    def replay_at(self, step: int, state: Any) -> Replay:
        return self.replay

    def next_change(self, step: int) -> None:
        return None

    def metrics(self) -> dict[str, float]:
        return {}

    def to_save(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        pass
