"""Rows from one window of the log after another, while a thread reads the next."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline.agents import Replay, registry
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.loop import ACCELERATOR_SCAN
from jaxrl_offline.training.problem import Problem


def check(definition: registry.Definition, config: Any, problem: Problem) -> None:
    """Refuses what needs the whole log on the device."""
    if problem.windows is None:
        return
    agent = definition.make(config, problem.spec)
    if agent.refresh or agent.stage or agent.fit or problem.options.online_steps:
        user = settings.flag("online_steps") if problem.options.online_steps else registry.name_of(definition)
        raise InputError(
            f"{user} needs the whole of {problem.data.source} in memory, and only "
            f"{problem.options.rows_in_memory:,} rows are held at once. Use a part of the log, or another agent"
        )


class Rotation:
    """The window depends on the seed and the step alone. It lasts until as many rows were drawn as it holds."""

    follows_policy = False

    def __init__(
        self, problem: Problem, seed: int, batch_size: int, place: Callable[[Replay], Replay], host: int, hosts: int
    ) -> None:
        """Each of several `hosts` has windows of its own. `place` takes one to the devices."""
        assert problem.windows is not None
        steps = max(1, problem.windows.rows * hosts // batch_size)
        self._period = steps - steps % ACCELERATOR_SCAN or steps
        self._last_turn = (problem.options.total_steps - 1) // self._period
        self._read = lambda turn: place(problem.window_on_host(seed, turn * hosts + host))
        self._reader = concurrent.futures.ThreadPoolExecutor(1)
        self._turns: dict[int, concurrent.futures.Future] = {}

    def replay_at(self, step: int, state: Any) -> Replay:
        turn = step // self._period
        self._turns = {own: self._turns[own] for own in (turn, turn + 1) if own in self._turns}
        for own in turn, turn + 1:
            if own not in self._turns and (own == turn or own <= self._last_turn):
                self._turns[own] = self._reader.submit(self._read, own)
        return self._turns[turn].result()

    def next_change(self, step: int) -> int:
        return step - step % self._period + self._period

    def metrics(self) -> dict[str, float]:
        return {}

    def to_save(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
