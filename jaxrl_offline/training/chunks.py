"""Taking a stack of runs through the compiled loop, with the host's work between chunks of steps."""

import dataclasses
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxrl_offline.agents import Agent, Replay
from jaxrl_offline.training.loop import Carry, Loop, stack, unstack
from jaxrl_offline.training.monitoring import Callback
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.run import Run

_SECONDS_PER_CHUNK = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 60.0


class _Chores(NamedTuple):
    """The host's work at the end of a chunk."""

    log: bool
    evaluate: bool
    save: bool
    keep: bool


@dataclasses.dataclass(frozen=True)
class StackTrainer:
    loop: Loop
    agent: Agent
    replay: Replay
    options: Options
    report: Callable[[int], None]
    stop: threading.Event
    width: int
    """Runs in the compiled program. A shorter stack is filled up with idle copies."""
    matmul_precision: str
    callback: Callback | None = None

    def train(self, runs: list[Run]) -> None:
        """Trains until every run has ended, or saves them all once `stop` is set."""
        # JAX's setting belongs to a thread, and this one is new.
        with jax.default_matmul_precision(None if self.matmul_precision == "default" else self.matmul_precision):
            self._train(runs)

    def _train(self, runs: list[Run]) -> None:
        loop = self.loop
        idle = self.width - len(runs)
        configs = stack([run.config for run in runs + runs[-1:] * idle])
        seeds = np.array([run.seed for run in runs + runs[-1:] * idle], np.uint32)
        fresh = unstack(loop.start(configs, seeds, self.replay))
        begun = [run.begin(carry, self.matmul_precision) for run, carry in zip(runs, fresh, strict=False)]
        carries = stack(begun + begun[-1:] * idle)
        pace = _Pace(loop.scan_length)
        saved_at = time.monotonic()
        stopping = False

        while not stopping and (waiting := [run.step for run in runs if run.waiting]):
            # After a crash some runs may have saved later than others. They sit out until the rest catch up.
            step = min(waiting)
            active = np.array([run.waiting and run.step == step for run in runs] + [False] * idle)
            limit = min([self._next_event(step), *(other for other in waiting if other > step)])
            end = step + pace.steps(limit - step)

            started = time.perf_counter()
            if self._refreshes_at(step):
                carries = loop.refresh(configs, carries, active, self.replay)
            carries, finite = loop.advance(configs, seeds, carries, active, self.replay, step, end - step)
            finite = jax.device_get(finite)
            pace.record(end - step, time.perf_counter() - started)

            for i in np.flatnonzero(active):
                runs[i].step = end
                runs[i].steps_per_second = pace.rate
                if not finite[i]:
                    runs[i].mark_diverged()
            stopping = self.stop.is_set()
            chores = self._chores_at(end, stopping, time.monotonic() - saved_at)
            if chores.log or chores.save:
                carries = self._do(chores, {i: runs[i] for i in np.flatnonzero(active & finite).tolist()}, carries)
            if chores.save:
                saved_at = time.monotonic()
            self.report((end - step) * int(active.sum()))

    @property
    def _eval_every(self) -> int:
        return self.options.eval_every or max(10_000, self.options.steps // 20)

    def _next_event(self, step: int) -> int:
        options = self.options
        refresh_every = self.agent.refresh and self.agent.refresh_every
        periods = options.log_every, self._eval_every, options.checkpoint_every, options.keep_every, refresh_every
        return min(options.steps, *(step - step % period + period for period in periods if period))

    def _refreshes_at(self, step: int) -> bool:
        agent = self.agent
        if not (agent.refresh and agent.refresh_every):
            return False
        return step % agent.refresh_every == 0 and (step > 0 or agent.refresh_at_start)

    def _chores_at(self, step: int, stopping: bool, seconds_unsaved: float) -> _Chores:
        options = self.options
        final = step == options.steps
        evaluate = final or step % self._eval_every == 0
        keep = options.keep_every is not None and step % options.keep_every == 0
        if options.checkpoint_every:
            due = step % options.checkpoint_every == 0
        else:
            due = seconds_unsaved > _SECONDS_BETWEEN_CHECKPOINTS
        return _Chores(evaluate or step % options.log_every == 0, evaluate, due or stopping or final or keep, keep)

    def _do(self, chores: _Chores, runs: dict[int, Run], carries: Carry) -> Carry:
        """Returns the carries with the metrics that were logged set back to zero."""
        needs_state = chores.evaluate or chores.save or self.callback
        on_host = unstack(carries if needs_state else carries._replace(state=None))
        for i, run in runs.items():
            if chores.log:
                on_host[i] = run.log(on_host[i], chores.evaluate)
            if chores.save:
                run.save(on_host[i], chores.keep)
            if chores.log and self.callback:
                self._call_back(run, on_host[i], saved=chores.save)
        return stack([carry._replace(state=None) for carry in on_host])._replace(state=carries.state)

    def _call_back(self, run: Run, carry: Carry, saved: bool) -> None:
        assert self.callback is not None
        run.paused = True  # so that the steps are saved if the callback raises
        try:
            answer = self.callback(run.progress(carry))
            run.paused = isinstance(answer, bool | np.bool_) and bool(answer)
        finally:
            if run.paused and not saved:
                run.save(carry)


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
