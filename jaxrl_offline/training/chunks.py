"""Taking a stack of runs through the compiled loop in chunks of steps, while a clerk writes down the earlier ones."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_offline.agents import Agent, Replay
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.loop import Carry, Loop, stack, unstack
from jaxrl_offline.training.monitoring import Callback
from jaxrl_offline.training.run import Run
from jaxrl_offline.training.scoring import Entry, Scorer
from jaxrl_offline.training.sources.simulator import Explorer
from jaxrl_offline.training.writer import BackgroundWriter

_SECONDS_PER_CHUNK = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 60.0


class _Chores(NamedTuple):
    """The host's work at the end of a chunk."""

    step: int
    log: bool
    evaluate: bool
    save: bool
    keep: bool
    online_metrics: dict[str, float]
    online_arrays: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class StackTrainer:
    loop: Loop
    agent: Agent
    replay: Replay
    options: Options
    scorer: Scorer
    report: Callable[[int], None]
    stop: threading.Event
    width: int
    """Runs in the compiled program. A shorter stack is filled up with idle copies."""
    matmul_precision: str
    callback: Callback | None = None

    def train(self, runs: list[Run]) -> None:
        """Trains until every run has ended, or saves them all once `stop` is set."""
        with self._precision(), contextlib.ExitStack() as held:
            writer = held.enter_context(contextlib.closing(BackgroundWriter()))
            self._train(runs, writer, held)
            writer.wait()

    def _precision(self) -> contextlib.AbstractContextManager:
        """JAX's setting belongs to a thread, so each new one needs this."""
        return jax.default_matmul_precision(None if self.matmul_precision == "default" else self.matmul_precision)

    def _train(self, runs: list[Run], writer: BackgroundWriter, held: contextlib.ExitStack) -> None:
        loop = self.loop
        options = self.options
        idle = self.width - len(runs)
        configs = loop.by_run(stack([run.config for run in runs + runs[-1:] * idle]))
        seeds = loop.by_run(np.array([run.seed for run in runs + runs[-1:] * idle], np.uint32))
        fresh = unstack(loop.start(configs, seeds, self.replay))
        begun = [run.begin(carry, self.matmul_precision) for run, carry in zip(runs, fresh, strict=False)]
        carries = loop.by_run(stack(begun + begun[-1:] * idle))
        no_metrics = loop.by_run(stack([fresh[0]._replace(state=None)] * self.width))
        del fresh, begun
        explorer = None
        pace = _Pace(loop.scan_length)
        saved_at = time.monotonic()
        stopping = False

        while not stopping and (waiting := [x.step for x in runs if x.waiting and x.step < options.total_steps]):
            # After a crash some runs may have saved later than others. They sit out until the rest catch up.
            step = min(waiting)
            active = np.array([run.waiting and run.step == step for run in runs] + [False] * idle)
            if step >= options.steps and not explorer:
                explorer = held.enter_context(contextlib.closing(runs[0].explorer(unstack(carries)[0].state)))
                pace = _Pace(1)
            limit = min([self._next_event(step), *(other for other in waiting if other > step)])
            count = min(pace.wanted, limit - step)
            end = step + (count if explorer else loop.fitting_steps(step, count))

            started = time.perf_counter()
            began_finite: Any = True
            if self._refreshes_at(step):
                carries = loop.refresh(
                    configs, carries, active, explorer.experience.replay if explorer else self.replay
                )
                began_finite = loop.are_finite(carries)
            if explorer:
                carries, finite = self._advance_online(configs, seeds, carries, explorer, step, end)
            else:
                carries, finite = loop.advance(configs, seeds, carries, active, self.replay, step, end - step)
            finite = np.logical_and(*jax.device_get((began_finite, finite)))
            pace.record(end - step, time.perf_counter() - started)

            for i in np.flatnonzero(active):
                runs[i].step = end
                runs[i].steps_per_second = pace.rate
                if not finite[i]:
                    writer.wait()
                    runs[i].mark_diverged()
            stopping = self.stop.is_set()
            chores = self._chores_at(end, stopping, time.monotonic() - saved_at, explorer)
            if chores.log or chores.save:
                self._hand_in(writer, chores, {i: runs[i] for i in np.flatnonzero(active & finite).tolist()}, carries)
            if chores.log:
                ahead = np.array([run.waiting for run in runs] + [False] * idle) & ~active
                carries = loop.reset_metrics(carries, no_metrics, ahead)
            if chores.save:
                saved_at = time.monotonic()
            self.report((end - step) * int(active.sum()))

    def _advance_online(
        self, configs: Any, seeds: Any, carries: Carry, explorer: Explorer, step: int, end: int
    ) -> tuple[Carry, Any]:
        updates = self.options.updates_per_step
        # The steps below overwrite their carries, and the clerk may still hold these.
        carries = jax.tree.map(jax.numpy.copy, carries)
        while step < end:
            taken = (step - self.options.steps) % updates
            if not taken and not explorer.step(carries.state):
                return carries, [False]
            count = min(updates - taken, end - step)
            carries = self.loop.advance_in_place(configs, seeds, carries, explorer.experience.replay, step, count)
            step += count
        return carries, self.loop.are_finite(carries)

    @property
    def _eval_every(self) -> int:
        return self.options.eval_every or max(10_000, self.options.total_steps // 20)

    def _next_event(self, step: int) -> int:
        options = self.options
        refresh_every = self.agent.refresh and self.agent.refresh_every
        periods = options.log_every, self._eval_every, options.checkpoint_every, options.keep_every, refresh_every
        end = options.steps if step < options.steps else options.total_steps
        return min(end, *(step - step % period + period for period in periods if period))

    def _refreshes_at(self, step: int) -> bool:
        agent = self.agent
        if not (agent.refresh and agent.refresh_every):
            return False
        return step % agent.refresh_every == 0 and (step > 0 or agent.refresh_at_start)

    def _chores_at(self, step: int, stopping: bool, seconds_unsaved: float, explorer: Explorer | None) -> _Chores:
        options = self.options
        final = step in (options.steps, options.total_steps)
        evaluate = final or step % self._eval_every == 0
        log = evaluate or step % options.log_every == 0
        keep = options.keep_every is not None and step % options.keep_every == 0
        if options.checkpoint_every:
            due = step % options.checkpoint_every == 0
        else:
            due = seconds_unsaved > _SECONDS_BETWEEN_CHECKPOINTS
        online = (explorer.metrics(), explorer.to_save()) if explorer else ({}, {})
        return _Chores(step, log, evaluate, due or stopping or final or keep, keep, *online)

    def _hand_in(self, writer: BackgroundWriter, chores: _Chores, runs: dict[int, Run], carries: Carry) -> None:
        calls_back = chores.log and self.callback is not None
        needs_state = chores.evaluate or chores.save or calls_back
        snapshot = carries if needs_state else carries._replace(state=None)
        writer.submit(functools.partial(self._do, chores, runs, snapshot), needs_state)
        if calls_back:  # its answer decides whether the next step is taken
            writer.wait()

    def _do(self, chores: _Chores, runs: dict[int, Run], carries: Carry) -> None:
        on_host = unstack(carries)
        with self._precision():
            scores: dict[int, dict[str, float]] = {}
            if chores.evaluate:
                entries = [Entry(run.folder.path, run.policy(on_host[i].state), run.seed) for i, run in runs.items()]
                scores = dict(zip(runs, self.scorer(entries), strict=True))
            for i, run in runs.items():
                carry = on_host[i]
                if chores.log:
                    run.log(chores.step, carry, chores.online_metrics | scores.get(i, {}))
                    carry = jax.tree.map(np.zeros_like, carry._replace(state=None))._replace(state=carry.state)
                if chores.save:
                    run.save(chores.step, carry, chores.keep, online=chores.online_arrays)
                if chores.log and self.callback:
                    self._call_back(run, carry, chores)

    def _call_back(self, run: Run, carry: Carry, chores: _Chores) -> None:
        assert self.callback is not None
        run.paused = True  # so that the steps are saved if the callback raises
        try:
            answer = self.callback(run.progress(carry))
            run.paused = isinstance(answer, bool | np.bool_) and bool(answer)
        finally:
            if run.paused and not chores.save:
                run.save(chores.step, carry, online=chores.online_arrays)


class _Pace:
    """Sizes chunks to about a second, which keeps the bar moving and Ctrl-C quick, and measures the rate."""

    def __init__(self, scan_length: int) -> None:
        self._scan_length = self.wanted = scan_length
        self._steps = 0
        self._seconds = 0.0
        self._chunks = 0

    def record(self, steps: int, seconds: float) -> None:
        self.wanted = max(self._scan_length, min(10 * self.wanted, int(steps * _SECONDS_PER_CHUNK / seconds)))
        self._chunks += 1
        if self._chunks > 1:  # the first one compiles
            self._steps = self._steps + steps
            self._seconds = self._seconds + seconds

    @property
    def rate(self) -> float | None:
        return self._steps / self._seconds if self._steps else None
