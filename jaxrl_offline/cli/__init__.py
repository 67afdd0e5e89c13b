"""The jaxrl-offline command: flags in, results out."""

import importlib
import itertools
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from types import FrameType

import jaxrl_offline
from jaxrl_offline.errors import InputError, LostHostError, first_line, suggestion

# A command's module is imported only when it runs, so that help and the data tools start at once.
_COMMANDS = {
    "improve": ("improve", "main", "DATA --out DIR", "Find a better policy than the log's, or say to keep that"),
    "train": ("train", "main", "AGENT --data DATA --out DIR", "Train an agent, or resume its runs"),
    "sweep": (
        "sweep",
        "main",
        "AGENT... --grid NAME=V1,V2",
        "Train over agents, settings and datasets, here or on Slurm",
    ),
    "table": ("table", "main", "DIR", "Compare runs in a table, plots or an HTML report"),
    "evaluate": ("evaluate", "main", "RUN", "Roll a stored policy out in a simulator"),
    "predict": ("predict", "main", "RUN TABLE --out FILE", "Recommend an action for each row of a table"),
    "export": ("export", "main", "RUN", "Write a policy that runs with JAX alone, or as ONNX"),
    "ope mean": ("ope_outcomes", "mean", "TABLE --outcome COLUMN", "Estimate a mean with missing outcomes"),
    "ope effect": ("ope_outcomes", "effect", "TABLE --action COLUMN", "Estimate each action's average effect"),
    "ope bandit": ("ope_bandit", "main", "LOG.csv", "Estimate a policy's reward from bandit logs"),
    "ope policy": ("ope_policy", "main", "RUN... --data DATA", "Rank trained runs from logs alone"),
    "reproduce": ("reproduce", "main", "NAME", "Run D4RL's table or an experiment; --list shows them"),
    "data inspect": ("data", "inspect", "DATA", "Summarise a dataset"),
    "data convert": ("data", "convert", "DATA OUT", "Write a dataset as D4RL HDF5 or as Minari"),
    "data collect": ("data", "collect", "--env ENV --out FILE", "Log episodes of a random or stored policy"),
    "data generate": ("data", "generate", "NAME --out FILE", "Make a published dataset again, by its recipe"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status.

    The status is 0 if done, 1 if a run diverged, 2 for bad input, 3 if a file could not be written, 4 if another
    host was lost, and 130 if interrupted.
    """
    args = list(sys.argv[1:] if argv is None else argv)
    logger = logging.getLogger("jaxrl_offline")
    handler = _Notes()
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Schedulers end jobs with SIGTERM; treat it like Ctrl-C and save.
    heeded = [signal.SIGTERM] + [signal.SIGINT] * (signal.getsignal(signal.SIGINT) is not signal.SIG_IGN)
    previous = {number: signal.signal(number, _interrupt) for number in heeded}
    try:
        return _dispatch(args)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise
        print(f"Error: {error.object[:200]!a} is not UTF-8. Rename that file or folder.", file=sys.stderr)
        return 2
    except LostHostError as error:
        print(f"Error: {error}. The same command continues from what was saved.", file=sys.stderr)
        return 4
    except BrokenPipeError:  # the reader, such as head, has seen enough
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"Error: {place}{error.strerror or error}. Nothing that was saved is lost.", file=sys.stderr)
        return 2 if isinstance(error, _BAD_PATH) else 3
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):  # the latter is XLA's
            raise
        print(f"Error: out of memory: {first_line(error)}. Nothing that was saved is lost.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Nothing that was saved is lost. The same command resumes any training.", file=sys.stderr)
        return 130
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


_BAD_PATH = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Raises KeyboardInterrupt, but defers it during an import, which would swallow it or raise another error."""
    callers = (own.f_code for own, _ in traceback.walk_stack(frame))
    within_main = itertools.takewhile(lambda code: code is not main.__code__, callers)
    if not any(code.co_name == "_find_and_load" for code in within_main):
        raise KeyboardInterrupt
    again = threading.Timer(0.05, os.kill, [os.getpid(), number])
    again.daemon = True
    again.start()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because the progress bar replaces it to keep notes above itself.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        sys.stderr.write(f"{prefix}{record.getMessage()}\n")


def _dispatch(args: list[str]) -> int:
    for name, (module, function, _, _) in _COMMANDS.items():
        words = name.split()
        if args[: len(words)] == words:
            command = getattr(importlib.import_module(f"{__name__}.{module}"), function)
            return command(args[len(words) :]) or 0
    if args == ["--version"]:
        print(jaxrl_offline.__version__)
        return 0
    words = [word for word in args if word not in ("-h", "--help")]
    shown = {name: entry for name, entry in _COMMANDS.items() if name.split()[: len(words)] == words}
    if not shown:
        asked = " ".join(word for word in words[:2] if not word.startswith("-"))
        raise InputError(f"There is no command {asked!r}. {suggestion(asked, _COMMANDS)}")
    print(f"{jaxrl_offline.__doc__}\n\nUsage: jaxrl-offline COMMAND [--help] [--json]\n")
    for name, (_, _, usage, summary) in shown.items():
        print(f"  {f'{name} {usage}':<38}{summary}")
    return 0
