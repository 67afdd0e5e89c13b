"""A progress bar on standard error, or an occasional line where that is a log file."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def progress_bar(label: str, done: int, total: int, show: bool, unit: str = "steps") -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of steps just made. Steps of all runs are counted together."""
    console = Console(file=sys.stderr)  # the stream as it is now, since the work may redirect it
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[text]}")
    first_report: tuple[float, int] | None = None
    next_line = 0.0

    def advance(steps: int) -> None:
        nonlocal done, first_report, next_line
        done = done + steps
        now = time.monotonic()
        text = f"{done:,}/{total:,} {unit}"
        first_report = first_report or (now, done)  # the rate leaves out compilation
        if done > first_report[1] and now > first_report[0]:
            rate = (done - first_report[1]) / (now - first_report[0])
            left = datetime.timedelta(seconds=round(max(total - done, 0) / rate))
            text += f", {rate:,.0f} {unit}/s, {left} left" if rate >= 1 else f", {left} left"
        bar.update(task, completed=done, text=text)
        if show and not console.is_terminal and (now >= next_line or done >= total):
            next_line = now + _SECONDS_BETWEEN_LINES
            print(f"{label}: {text}\n", end="", file=sys.stderr, flush=True)  # one write, as threads share the stream

    with Progress(*columns, console=console, redirect_stdout=False, disable=not (show and console.is_terminal)) as bar:
        task = bar.add_task(label, total=total, completed=done, text="compiling")
        yield advance
