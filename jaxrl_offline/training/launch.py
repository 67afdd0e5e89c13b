"""Training an agent on a dataset, with one folder for each seed."""

import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline.agents import registry
from jaxrl_offline.data.sources import Source, load_dataset
from jaxrl_offline.training import placement
from jaxrl_offline.training.chunks import Driver
from jaxrl_offline.training.description import check_seeds_unchanged, describe_run
from jaxrl_offline.training.folder import Result
from jaxrl_offline.training.loop import Loop
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.progress import progress_bar
from jaxrl_offline.training.run import Run


def train(
    agent: str | ModuleType,
    data: Source,
    out: str | os.PathLike,
    config: Any = None,
    *,
    progress: bool = False,
    **options: Any,
) -> list[Result]:
    """Trains one run for each seed in `out`/seed-N, or resumes the runs that are there.

    `agent` is a built-in name, the path of a .py file or a module, and `config` is that module's `Config` or
    a dict of its settings. The keywords, such as `steps`, `seeds` and `env`, are the fields of `Options`.
    """
    module = registry.find(agent)
    chosen = Options(**options)
    out = Path(out).expanduser()
    config = settings.config_of(module.Config, config)
    chosen.check()
    problem = Problem.create(load_dataset(data), chosen)
    runs = [Run(module, config, seed, out / f"seed-{seed}", problem, chosen) for seed in chosen.seeds]
    check_seeds_unchanged(out, describe_run(module, config, problem, chosen), config)

    with contextlib.ExitStack() as held:
        for run in runs:
            held.enter_context(run.claimed())
        done = sum(run.step if run.status == "unfinished" else chosen.steps for run in runs)
        total = chosen.steps * len(runs)
        if any(run.status == "unfinished" for run in runs):
            with progress_bar(registry.name_of(module), done, total, progress) as report:
                train_stacks(module, runs, problem, chosen, report)
    return [run.folder.result() for run in runs]


def train_stacks(
    module: ModuleType,
    runs: list[Run],
    problem: Problem,
    options: Options,
    report: Callable[[int], None],
    claim: Callable[[list[Run]], contextlib.AbstractContextManager[list[Run]]] = contextlib.nullcontext,
) -> None:
    """Trains runs that can share a compiled program. `claim` holds a stack while it trains, and may leave runs out."""
    config = runs[0].config
    stop = threading.Event()
    agent = module.make(config, problem.spec)
    devices, width, threads = placement.place(
        len(runs), lambda: placement.bytes_per_run(agent, config.batch_size, problem.replay), options.stack
    )
    loop = Loop(module.make, problem.spec, devices=devices, bfloat16=options.bfloat16)
    driver = Driver(loop, agent, loop.on_every_device(problem.replay), options, report, stop, width)

    def train_stack(stack: list[Run]) -> None:
        with claim([] if stop.is_set() else stack) as held:
            if not stop.is_set() and any(run.status == "unfinished" for run in held):
                driver.drive(held)

    # Training happens off the main thread, so Ctrl-C never lands in the middle of a save.
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        try:
            jobs = [pool.submit(train_stack, runs[first : first + width]) for first in range(0, len(runs), width)]
            for job in concurrent.futures.as_completed(jobs):
                job.result()
        finally:
            stop.set()
