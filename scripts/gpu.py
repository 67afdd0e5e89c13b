"""The stages of `make gpu`. Each stops at its time limit, writes results as they come, and goes on when run again."""

import argparse
import concurrent.futures
import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from jaxrl_offline._util import machine
from jaxrl_offline.agents import registry
from jaxrl_offline.experiments.benchmarks import recipes, reproduction

ROOT = Path(__file__).resolve().parents[1]
COMMAND = sys.executable, "-m", "jaxrl_offline"
SECONDS_TO_SAVE = 20
ROWS_IN_A_PART = 100_000
TINY = "--data log.hdf5 --steps 100 --seeds 0 1 --batch-size 16 --eval-episodes 1"
ON_FRAMES = {"bcq": "bcq --augment", "qr": "cql --quantiles 5 --frame-stack 2 --encoder impala"}
SMOKE = [
    "data collect --env Pendulum-v1 --episodes 20 --out log.hdf5 --overwrite",
    "data inspect log.hdf5",
    "data convert log.hdf5 log.npz --overwrite",
    "data convert log.hdf5 shards --shard-rows 1000 --overwrite",
    "train iql --data shards --rows-in-memory 1000 --data-parallel --steps 200 --hidden 16 --out windows",
    "data generate maze2d-umaze-v1 --rows 1000 --out maze.hdf5 --overwrite",
    f"train cql {TINY} --hidden 16 --holdout 0.3 --out first",
    "evaluate first --episodes 1",
    "export first/seed-0 --out policy.jaxexport --overwrite",
    "predict first/seed-0 states.csv --out advice.csv --overwrite",
    "ope policy first/seed-0 --steps 200 --hidden 16",
    "ope bandit bandit.csv --candidates rule",
    "ope mean bandit.csv --outcome reward",
    "ope effect bandit.csv --propensity propensity",
    *(f"train {agent} --data bandit.csv --observation-columns age --out {agent}" for agent in ("tree", "drlearner")),
    "improve bandit.csv --bandit --observation-columns age --minutes 1 --out improved",
    f"sweep iql {TINY} --hidden 16 --grid beta=1,3 --out sweep",
    "table sweep",
    "reproduce linear",
    *(f"train {agent} {TINY} --out {agent}" for agent in registry.FOR_EPISODES),
    *(f"train {agent} --data frames.npz --steps 200 --out {out}" for out, agent in ON_FRAMES.items()),
    *(f"train {agent} {TINY} --env none --out {agent}" for agent in registry.FOR_GOALS),
]


class OutOfTime(Exception):
    pass


class Stage:
    def __init__(self, name, flags):
        self.flags = flags
        self.results = flags.results.resolve()
        self.work = flags.work.resolve() / name
        self.work.mkdir(parents=True, exist_ok=True)
        self._log = self.results / f"{name}.log"
        self._deadline = time.monotonic() + 60 * flags.minutes - SECONDS_TO_SAVE

    def run(self, *command, folder=None):
        """Whether the command succeeded. At the deadline it is asked to save and stop."""
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        command = [str(word) for word in command]
        with self._log.open("a") as log:
            print(f"$ {shlex.join(command)}", file=log, flush=True)
            with subprocess.Popen(command, cwd=folder or self.work, stdout=log, stderr=log, process_group=0) as process:
                try:
                    return process.wait(seconds) == 0
                except subprocess.TimeoutExpired:
                    raise OutOfTime from None
                finally:
                    _end(process)


def _end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(SECONDS_TO_SAVE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)


def smoke(stage):
    """Every command once, and every agent as a stack of two. A command that failed is tried again."""
    (stage.work / "states.csv").write_text("obs_0,obs_1,obs_2\n1,0,0\n0,1,2\n")
    rows = (f"{i % 2},{i % 3},0.5,1,{i}\n" for i in range(1000))
    (stage.work / "bandit.csv").write_text("action,reward,propensity,rule,age\n" + "".join(rows))
    row = np.arange(200)
    frames = np.random.default_rng(0).integers(256, size=(200, 40, 40, 1), dtype=np.uint8)
    np.savez(stage.work / "frames.npz", observations=frames, actions=row % 3, rewards=row % 2, terminals=row % 20 == 19)
    file = stage.work / "passed.json"
    passed = json.loads(file.read_text()) if file.exists() else []
    for command in (x for x in SMOKE if x not in passed):
        succeeded = stage.run(*COMMAND, *command.split())
        print(f"{'passed' if succeeded else 'FAILED'}: {command}")
        passed += [command] * succeeded
        file.write_text(json.dumps(passed))
    return set(SMOKE) <= set(passed)


def stacks(stage):
    """Steps a second for stacked runs, with each kind of scan."""
    file = stage.results / "stacks.csv"
    return stage.run(sys.executable, ROOT / "benchmarks/stacks.py", "--out", file, *shlex.split(stage.flags.stacks))


def cells(stage):
    """The published cells, with as many seeds as were published."""
    flags = stage.flags
    chosen = reproduction.find(flags.cells)
    policies = ["--policies", flags.policies.resolve()] if flags.policies else []
    runnable = [cell for cell in chosen if policies or not recipes.RECIPES[cell.dataset].policy]
    if len(runnable) < len(chosen):
        print("Adroit's cells are left out. Give the folder of DAPG's policies as POLICIES.")
    if not runnable or not _generate(stage, dict.fromkeys(cell.dataset for cell in runnable), policies):
        return False
    command = *COMMAND, "reproduce", "published", "--train", "--all-seeds", "--out", stage.work
    command += (
        "--results",
        stage.results / "reproduced.csv",
        *policies,
        *["--commit", flags.commit] * bool(flags.commit),
    )
    return all([stage.run(*command, "--cells", cell.name) for cell in runnable])  # noqa: C419  # none is skipped


def _generate(stage, datasets, policies):
    """On every core. An expert set takes longer than a stage, so it is made in parts with seeds of their own."""
    (stage.work / "data").mkdir(exist_ok=True)

    def make(name, out, *flags):
        return (stage.work / out).exists() or stage.run(*COMMAND, "data", "generate", name, "--out", out, *flags)

    def make_part(name, seed):
        return make(name, f"{name}-{seed}.npz", "--rows", ROWS_IN_A_PART, "--seed", seed, *policies)

    missing = [name for name in datasets if not (stage.work / f"data/{name}.hdf5").exists()]
    in_parts = {x: range(recipes.RECIPES[x].rows // ROWS_IN_A_PART) for x in missing if recipes.RECIPES[x].policy}
    with concurrent.futures.ThreadPoolExecutor(machine.cores()) as pool:
        jobs = [pool.submit(make, name, f"data/{name}.hdf5") for name in missing if name not in in_parts]
        jobs += [pool.submit(make_part, name, seed) for name, seeds in in_parts.items() for seed in seeds]
    if not all(job.result() for job in jobs):
        return False
    for name, seeds in in_parts.items():
        first, *others = (f"{name}-{seed}.npz" for seed in seeds)
        if not stage.run(*COMMAND, "data", "convert", first, f"data/{name}.hdf5", "--join", *others):
            return False
    return True


def tests(stage):
    """Each test once. Those that failed are tried again after all the others."""
    workers = ["--numprocesses=auto", "--maxprocesses=8"] if importlib.util.find_spec("xdist") else []
    plugin = "-p", "scripts.resumable_tests", "--outcomes", stage.results / "tests.jsonl"
    return stage.run(sys.executable, "-m", "pytest", *plugin, *workers, *shlex.split(stage.flags.tests), folder=ROOT)


STAGES = {stage.__name__: stage for stage in (smoke, stacks, cells, tests)}


def main(args=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--minutes", type=float, default=8.5, help="for each stage")
    parser.add_argument("--results", type=Path, default=Path("build/gpu/results"), help="for the figures and the logs")
    parser.add_argument("--work", type=Path, default=Path("build/gpu/work"), help="for the data and the runs")
    parser.add_argument("--policies", type=Path, help="the folder of DAPG's policies")
    parser.add_argument("--commit", help="to record, where this copy has no .git")
    parser.add_argument("--cells", nargs="*", default=[], help="as in reproduce published")
    parser.add_argument("--stacks", default="", help="flags for benchmarks/stacks.py")
    parser.add_argument("--tests", default="", help="arguments for pytest")
    flags = parser.parse_args(args)
    flags.results.mkdir(parents=True, exist_ok=True)

    failed = False
    for name in flags.stages:
        try:
            outcome = "finished" if STAGES[name](Stage(name, flags)) else "FAILED"
        except OutOfTime:
            outcome = "out of time; the same command goes on from here"
        failed |= outcome == "FAILED"
        print(f"{name}: {outcome}. Its log is {flags.results / name}.log")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
