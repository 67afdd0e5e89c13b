"""Driving a stack of runs through the compiled loop, with the host's work between chunks of steps."""

import dataclasses
import threading
import time
from collections.abc import Callable

import jax
import numpy as np

from jaxrl_offline.agents import Agent, Replay
from jaxrl_offline.training.loop import Loop, stack, unstack
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.run import Run

_SECONDS_PER_CHUNK = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 60.0


@dataclasses.dataclass(frozen=True)
class Driver:
    loop: Loop
    agent: Agent
    replay: Replay
    options: Options
    report: Callable[[int], None]
    stop: threading.Event
    width: int
    """Runs in the compiled program. A shorter stack is filled up with idle copies."""

    def drive(self, runs: list[Run]) -> None:
        """Trains until every run has ended, or saves them all once `stop` is set."""
        loop = self.loop
        options = self.options
        filled = runs + runs[-1:] * (self.width - len(runs))
        configs = stack([run.config for run in filled])
        seeds = np.array([run.seed for run in filled], np.uint32)
        fresh = unstack(loop.start(configs, seeds, self.replay))
        carries = stack([run.begin(carry) for run, carry in zip(runs, fresh, strict=False)] + fresh[len(runs) :])
        eval_every = options.eval_every or max(10_000, options.steps // 20)
        refresh_every = self.agent.refresh and self.agent.refresh_every
        periods = [
            period for period in (options.log_every, eval_every, options.checkpoint_every, refresh_every) if period
        ]
        pace = _Pace(loop.scan_length)
        saved_at = time.monotonic()
        stopping = False

        while not stopping and (waiting := [run for run in runs if run.status == "unfinished"]):
            # After a crash some runs may have saved later than others. They sit out until the rest catch up.
            step = min(run.step for run in waiting)
            active = np.zeros(self.width, bool)
            active[: len(runs)] = [run.status == "unfinished" and run.step == step for run in runs]
            ahead = [run.step for run in waiting if run.step > step]
            end = step + pace.steps(min(options.steps, *ahead, *(step - step % p + p for p in periods)) - step)

            started = time.perf_counter()
            if refresh_every and step % refresh_every == 0 and (step or self.agent.refresh_at_start):
                carries = loop.refresh(configs, carries, active, self.replay)
            carries, finite = loop.advance(configs, seeds, carries, active, self.replay, step, end - step)
            finite = jax.device_get(finite)
            pace.record(end - step, time.perf_counter() - started)

            stopping = self.stop.is_set()
            evaluating = end % eval_every == 0 or end == options.steps
            logging = evaluating or end % options.log_every == 0
            if options.checkpoint_every:
                due = end % options.checkpoint_every == 0
            else:
                due = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
            saving = due or stopping or end == options.steps

            wanted = carries if evaluating or saving else carries._replace(state=None)
            on_host = unstack(wanted) if logging or saving else []
            for i in np.flatnonzero(active):
                runs[i].step = end
                runs[i].steps_per_second = pace.rate
                if not finite[i]:
                    runs[i].mark_diverged()
                    continue
                if logging:
                    on_host[i] = runs[i].log(on_host[i], evaluating)
                if saving:
                    runs[i].save(on_host[i])
                    saved_at = time.monotonic()
            if logging:
                cleared = stack([carry._replace(state=None) for carry in on_host])
                carries = cleared._replace(state=carries.state)
            self.report((end - step) * int(active.sum()))


class _Pace:
    """Sizes chunks to about a second, which keeps the bar moving and Ctrl-C quick, and measures the rate."""

    def __init__(self, scan_length: int) -> None:
        self._scan_length = self._wanted = scan_length
        self._steps = 0
        self._seconds = 0.0
        self._chunks = 0

    def steps(self, available: int) -> int:
        count = min(self._wanted, available)
        return count - count % self._scan_length or count

    def record(self, steps: int, seconds: float) -> None:
        self._wanted = max(self._scan_length, min(10 * self._wanted, int(steps * _SECONDS_PER_CHUNK / seconds)))
        self._chunks += 1
        if self._chunks > 1:  # the first one compiles
            self._steps = self._steps + steps
            self._seconds = self._seconds + seconds

    @property
    def rate(self) -> float | None:
        return self._steps / self._seconds if self._steps else None
