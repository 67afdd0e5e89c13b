"""Training an agent on a dataset, with one folder for each seed."""

import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import jax

from jaxrl_offline._util import files
from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.agents import Agent, registry
from jaxrl_offline.io import sources
from jaxrl_offline.io.sharded import open_dataset
from jaxrl_offline.io.sources import Source
from jaxrl_offline.runs import request
from jaxrl_offline.runs.folder import Result
from jaxrl_offline.runs.origin import Origin, command_line
from jaxrl_offline.runs.resuming import as_before, check_seeds_unchanged, seeds_in
from jaxrl_offline.training import data_parallel, hosts, placement, preflight, stages
from jaxrl_offline.training.chunks import StackTrainer
from jaxrl_offline.training.loop import Loop
from jaxrl_offline.training.monitoring import Callback, Progress
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.run import Run
from jaxrl_offline.training.scoring import Scorer
from jaxrl_offline.training.sources import InMemory, rotation, simulator


def train(
    agent: str | registry.Definition,
    data: Source,
    out: str | os.PathLike,
    config: Any = None,
    *,
    progress: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> list[Result]:
    """Trains one run for each seed in `out`/seed-N, or resumes the runs that are there.

    `agent` is a built-in name, the path of a .py file, or a module or class with a `Config` and a `make`. `config` is
    that `Config`, a dict of its settings, or the path of a stored run to repeat. The keywords, such as `steps`,
    `seeds` and `env`, are the fields of `Options` and of the `Config`. `callback` gets a `Progress` at each row of
    metrics, one call at a time.
    """
    definition = registry.find(agent)
    out = files.path(out)
    config, chosen = request.resolve(definition, config, options)
    logged = open_dataset(data, bandit=registry.learns_from_scores(definition) and sources.is_table(data))
    problem = Problem.create(*as_before(logged, data, chosen, seeds_in(out))).for_agent(definition, config)
    preflight.check_size(definition, config, problem)
    rotation.check(definition, config, problem)
    simulator.check(definition, config, problem)
    preflight.check_data(definition, config, problem)
    origin = Origin.now(definition, command_line())
    runs = [Run(definition, config, seed, out / f"seed-{seed}", problem, origin) for seed in chosen.seeds]
    record = problem.record_of(definition, config)
    if hosts.are_several(chosen):
        hosts.require_same(record)
        if jax.process_index():
            train_stacks(definition, runs, problem, lambda steps: None)
            return []
    check_seeds_unchanged(out, record, definition)
    problem.check_warm_start(definition, config)

    with contextlib.ExitStack() as held:
        for run in runs:
            held.enter_context(run.claimed())
        done = sum(run.step if run.waiting else chosen.total_steps for run in runs)
        total = chosen.total_steps * len(runs)
        if any(run.waiting for run in runs):
            stages.prepare(definition, runs, problem, out / stages.FOLDER, progress)
            with progress_bar(registry.name_of(definition), done, total, progress) as report:
                train_stacks(definition, runs, problem, report, callback=callback)
        elif hosts.are_several(chosen):
            train_stacks(definition, runs, problem, lambda steps: None)  # the other hosts wait for it there
    return [run.folder.result() for run in runs]


def train_stacks(
    definition: registry.Definition,
    runs: list[Run],
    problem: Problem,
    report: Callable[[int], None],
    claim: Callable[[list[Run]], contextlib.AbstractContextManager[list[Run]]] = contextlib.nullcontext,
    callback: Callback | None = None,
) -> None:
    """Trains runs that can share a compiled program. `claim` holds a stack while it trains, and may leave runs out."""
    options = problem.options
    stop = threading.Event()
    loop, agent, width, threads = loop_for(definition, runs, problem)
    precision = options.matmul_precision or _usual_precision(runs)
    scorer = Scorer(definition, problem, width)
    has_hosts = hosts.are_several(options)
    if has_hosts:
        precision = hosts.text_of_first(precision)
    source_for = _sources(loop, problem, runs[0].config)
    trainer = StackTrainer(
        loop,
        agent,
        source_for,
        options,
        scorer,
        report,
        stop,
        width,
        precision,
        callback and _in_turn(callback),
        has_hosts,
    )

    def train_stack(stack: list[Run]) -> None:
        with claim([] if stop.is_set() else stack) as held:
            if not stop.is_set() and any(run.waiting for run in held):
                trainer.train(held)

    stacks = [runs[first : first + width] for first in range(0, len(runs), width)]

    def take_part() -> None:
        with hosts.in_contact():
            if jax.process_index():
                trainer.follow(runs[0].config)
            else:
                for stack in stacks:
                    train_stack(stack)
                trainer.tell(hosts.Order(hosts.Kind.END))

    # Training happens off the main thread, so Ctrl-C never lands in the middle of a save.
    with contextlib.closing(scorer), concurrent.futures.ThreadPoolExecutor(threads) as pool:
        try:
            jobs = [pool.submit(take_part)] if has_hosts else [pool.submit(train_stack, stack) for stack in stacks]
            for job in concurrent.futures.as_completed(jobs):
                job.result()
            if stop.is_set():  # by another host
                raise KeyboardInterrupt
        finally:
            stop.set()


def _sources(loop: Loop, problem: Problem, config: Any) -> Callable[[int], Any]:
    """Returns what gives a seed its rows."""
    if problem.windows is None:
        whole = InMemory(loop.on_every_device(problem.replay if loop.batch_mesh is None else problem.replay_on_host()))
        return lambda seed: whole
    place, host, count = loop.on_every_device, 0, 1
    if loop.batch_mesh and hosts.are_several(problem.options):
        place = functools.partial(data_parallel.by_host, mesh=loop.batch_mesh)
        host, count = jax.process_index(), jax.process_count()
    return lambda seed: rotation.Rotation(problem, seed, config.batch_size, place, host, count)


def loop_for(definition: registry.Definition, runs: list[Run], problem: Problem) -> tuple[Loop, Agent, int, int]:
    """Returns the loop and the agent, with the runs in a stack and the stacks that train at the same time."""
    config = runs[0].config
    options = problem.options
    agent = definition.make(config, problem.spec)

    def run_bytes() -> placement.RunBytes:
        return placement.bytes_per_run(agent, config, problem.replay)

    if options.online_steps:
        devices, width, threads = placement.place_online(len(runs), run_bytes, problem.replay, options.online_steps)
    elif options.data_parallel:
        devices, width, threads = jax.devices(), 1, 1
        data_parallel.check_batch(config, len(devices))
    elif problem.windows:  # each seed has windows of its own, so runs share no data
        devices, width, threads = jax.local_devices()[:1], 1, 1
    else:
        devices, width, threads = placement.place(len(runs), run_bytes, options.stack)
    period = len(agent.cycle) or 1
    loop = Loop(definition.make, problem.spec, None, devices, options.bfloat16, period, options.data_parallel)
    return loop, agent, width, threads


def _usual_precision(runs: list[Run]) -> str:
    """Returns the precision of the runs that have begun, or else JAX's in the caller's thread."""
    stored = (run.folder.record.options.matmul_precision for run in runs if run.folder.config_file.exists())
    return next(stored, None) or jax.default_matmul_precision.value or "default"


def _in_turn(callback: Callback) -> Callback:
    lock = threading.Lock()

    def call(progress: Progress) -> bool | None:
        with lock:
            return callback(progress)

    return call
