"""Taking a stack of runs through the compiled loop in chunks, while another thread writes out the earlier ones."""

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
from jaxrl_offline.runs.checkpoints import Carry
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training import hosts
from jaxrl_offline.training.hosts import Kind, Order
from jaxrl_offline.training.loop import Loop, stack, unstack
from jaxrl_offline.training.monitoring import Callback
from jaxrl_offline.training.run import Run
from jaxrl_offline.training.scoring import Entry, Scorer
from jaxrl_offline.training.sources import Source
from jaxrl_offline.training.writer import BackgroundWriter

_SECONDS_PER_CHUNK = 1.0
_SECONDS_BETWEEN_CHECKPOINTS = 60.0


class _Due(NamedTuple):
    """What the host has to do at the end of a chunk."""

    step: int
    log: bool
    evaluate: bool
    save: bool
    keep: bool
    source_metrics: dict[str, float]
    source_arrays: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class StackTrainer:
    loop: Loop
    agent: Agent
    source_for: Callable[[int], Source]
    """Gives the rows for the stack whose first run has this seed."""
    options: Options
    scorer: Scorer
    report: Callable[[int], None]
    stop: threading.Event
    width: int
    """Runs in the compiled program. A shorter stack is filled up with idle copies."""
    matmul_precision: str
    callback: Callback | None = None
    has_followers: bool = False
    """Whether other hosts take the same steps."""

    def train(self, runs: list[Run]) -> None:
        """Trains until every run has ended, or saves them all once `stop` is set."""
        with self._precision(), contextlib.ExitStack() as held:
            writer = held.enter_context(contextlib.closing(BackgroundWriter()))
            self._train(runs, writer, held)
            writer.wait()

    def follow(self, config: Any) -> None:
        """Takes the steps that the first host orders, until it says that all runs have ended."""
        loop = self.loop
        configs = loop.by_run(stack([config]))
        with self._precision(), contextlib.ExitStack() as held:
            while (order := self.tell(None)).kind != Kind.END:
                if order.kind == Kind.BEGIN:
                    seeds = loop.by_run(np.array([order.seed], np.uint32))
                    held.close()
                    source = held.enter_context(contextlib.closing(self.source_for(order.seed)))
                    fresh = unstack(loop.start(configs, seeds, source.replay_at(order.step, None)))
                    carries = loop.by_run(stack(hosts.from_first(fresh)))
                else:
                    carries, *_ = self._chunk(configs, seeds, carries, np.ones(1, bool), source, *order[2:])

    def tell(self, order: Order | None) -> Order:
        """Passes the first host's order on to all. If any host was interrupted, all stop."""
        order, stopping = hosts.exchange(order, self.stop.is_set())
        if stopping:
            self.stop.set()
        return order

    def _precision(self) -> contextlib.AbstractContextManager:
        """Applies the precision of matrix products. JAX's setting is per thread, so each new thread needs this."""
        return jax.default_matmul_precision(None if self.matmul_precision == "default" else self.matmul_precision)

    def _train(self, runs: list[Run], writer: BackgroundWriter, held: contextlib.ExitStack) -> None:
        loop = self.loop
        options = self.options
        idle = self.width - len(runs)
        configs = loop.by_run(stack([run.config for run in runs + runs[-1:] * idle]))
        seeds = loop.by_run(np.array([run.seed for run in runs + runs[-1:] * idle], np.uint32))
        if self.has_followers:
            self.tell(Order(Kind.BEGIN, runs[0].seed, runs[0].step))
        source = held.enter_context(contextlib.closing(self.source_for(runs[0].seed)))
        fresh = unstack(loop.start(configs, seeds, source.replay_at(runs[0].step, None)))
        begun = [run.begin(carry, self.matmul_precision) for run, carry in zip(runs, fresh, strict=False)]
        if self.has_followers:
            begun = hosts.from_first(begun)
        carries = loop.by_run(stack(begun + begun[-1:] * idle))
        no_metrics = loop.by_run(stack([fresh[0]._replace(state=None)] * self.width))
        del fresh, begun
        pace = _Pace(loop.scan_length)
        saved_at = time.monotonic()
        stopping = False

        while not stopping and (waiting := [x.step for x in runs if x.waiting and x.step < options.total_steps]):
            # After a crash some runs may have saved later than others. They sit out until the rest catch up.
            step = min(waiting)
            active = np.array([run.waiting and run.step == step for run in runs] + [False] * idle)
            if step >= options.steps and not source.follows_policy:
                source = held.enter_context(contextlib.closing(runs[0].online_source(unstack(carries)[0].state)))
                pace = _Pace(1)
            limit = min([step + pace.wanted, self._next_event(step), *(other for other in waiting if other > step)])
            if self.has_followers:
                self.tell(Order(Kind.STEPS, step=step, limit=limit))

            started = time.perf_counter()
            take_chunk = self._chunk_of_changing_rows if source.follows_policy else self._chunk
            carries, end, finite = take_chunk(configs, seeds, carries, active, source, step, limit)
            pace.record(end - step, time.perf_counter() - started)

            for i in np.flatnonzero(active):
                runs[i].step = end
                runs[i].steps_per_second = pace.rate
                if not finite[i]:
                    writer.wait()
                    runs[i].mark_diverged()
            stopping = self.stop.is_set()
            due = self._due_at(end, stopping, time.monotonic() - saved_at, source)
            if due.log or due.save:
                self._submit(writer, due, {i: runs[i] for i in np.flatnonzero(active & finite).tolist()}, carries)
            if due.log:
                ahead = np.array([run.waiting for run in runs] + [False] * idle) & ~active
                carries = loop.reset_metrics(carries, no_metrics, ahead)
            if due.save:
                saved_at = time.monotonic()
            self.report((end - step) * int(active.sum()))

    def _chunk(
        self, configs: Any, seeds: Any, carries: Carry, active: np.ndarray, source: Source, step: int, limit: int
    ) -> tuple[Carry, int, np.ndarray]:
        """Takes steps on one replay. Returns the carries, the step that they reach, and which of them are finite."""
        count = self.loop.fitting_steps(step, min(limit, source.next_change(step) or limit) - step)
        replay = source.replay_at(step, carries.state)
        carries, began_finite = self._refreshed(configs, carries, active, replay, step)
        carries, finite = self.loop.advance(configs, seeds, carries, active, replay, step, count)
        return carries, step + count, np.logical_and(*jax.device_get((began_finite, finite)))

    def _chunk_of_changing_rows(
        self, configs: Any, seeds: Any, carries: Carry, active: np.ndarray, source: Source, first: int, limit: int
    ) -> tuple[Carry, int, np.ndarray]:
        """Does the same for a source whose rows change so often that the steps are checked only at the end."""
        # The steps below overwrite their carries, and the writer may still hold these.
        carries = jax.tree.map(jax.numpy.copy, carries)
        step = first
        began_finite = True
        while step < limit:
            try:
                replay = source.replay_at(step, carries.state)
            except FloatingPointError:
                return carries, limit, np.zeros_like(active)
            if step == first:
                carries, began_finite = self._refreshed(configs, carries, active, replay, step)
            count = min(limit, source.next_change(step) or limit) - step
            carries = self.loop.advance_in_place(configs, seeds, carries, replay, step, count)
            step += count
        return carries, limit, np.logical_and(*jax.device_get((began_finite, self.loop.are_finite(carries))))

    def _refreshed(
        self, configs: Any, carries: Carry, active: np.ndarray, replay: Replay, step: int
    ) -> tuple[Carry, Any]:
        """Runs the agent's refresh if it is due, and says which carries are finite after it."""
        agent = self.agent
        is_due = agent.refresh and agent.refresh_every and step % agent.refresh_every == 0
        if not is_due or (step == 0 and not agent.refresh_at_start):
            return carries, True
        carries = self.loop.refresh(configs, carries, active, replay)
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

    def _due_at(self, step: int, stopping: bool, seconds_unsaved: float, source: Source) -> _Due:
        options = self.options
        final = step in (options.steps, options.total_steps)
        evaluate = final or step % self._eval_every == 0
        log = evaluate or step % options.log_every == 0
        keep = options.keep_every is not None and step % options.keep_every == 0
        if options.checkpoint_every:
            is_time = step % options.checkpoint_every == 0
        else:
            is_time = seconds_unsaved > _SECONDS_BETWEEN_CHECKPOINTS
        return _Due(step, log, evaluate, is_time or stopping or final or keep, keep, source.metrics(), source.to_save())

    def _submit(self, writer: BackgroundWriter, due: _Due, runs: dict[int, Run], carries: Carry) -> None:
        calls_back = due.log and self.callback is not None
        needs_state = due.evaluate or due.save or calls_back
        snapshot = carries if needs_state else carries._replace(state=None)
        writer.submit(functools.partial(self._write, due, runs, snapshot), needs_state)
        if calls_back:  # its answer decides whether the next step is taken
            writer.wait()

    def _write(self, due: _Due, runs: dict[int, Run], carries: Carry) -> None:
        on_host = unstack(carries)
        with self._precision():
            scores: dict[int, dict[str, float]] = {}
            if due.evaluate:
                entries = [Entry(run.folder.path, run.policy(on_host[i].state), run.seed) for i, run in runs.items()]
                scores = dict(zip(runs, self.scorer(entries), strict=True))
            for i, run in runs.items():
                carry = on_host[i]
                if due.log:
                    run.log(due.step, carry, due.source_metrics | scores.get(i, {}))
                    carry = jax.tree.map(np.zeros_like, carry._replace(state=None))._replace(state=carry.state)
                if due.save:
                    run.save(due.step, carry, due.keep, online=due.source_arrays)
                if due.log and self.callback:
                    self._call_back(run, carry, due)

    def _call_back(self, run: Run, carry: Carry, due: _Due) -> None:
        assert self.callback is not None
        run.paused = True  # so that the steps are saved if the callback raises
        try:
            answer = self.callback(run.progress(carry))
            run.paused = isinstance(answer, bool | np.bool_) and bool(answer)
        finally:
            if run.paused and not due.save:
                run.save(due.step, carry, online=due.source_arrays)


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
