"""Copies of a run's metrics for TensorBoard and Weights & Biases. metrics.jsonl stays the record."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.record import RunRecord

Send = Callable[[dict[str, Any]], None]

_LONGEST_NAME = 128


def chosen(options: Options, run: Path, record: RunRecord) -> Iterator[contextlib.AbstractContextManager[Send]]:
    """Returns the trackers that the options ask for. Each is sent every row, also when the run resumes."""
    if options.tensorboard:
        yield _tensorboard(run / "tensorboard")
    if options.wandb:
        yield _wandb(options.wandb, run, record)


@contextlib.contextmanager
def _tensorboard(folder: Path) -> Iterator[Send]:
    from tensorboard.summary import Writer

    for stale in folder.glob("events.out.tfevents.*"):
        stale.unlink()

    def send(row: dict[str, Any]) -> None:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], row["step"])
        writer.flush()

    with contextlib.closing(Writer(str(folder))) as writer:
        yield send


def _id_of(folder: Path) -> str:
    """Returns the tracker's id for a run. It is stored in the folder, so a folder trained afresh gets a new one."""
    file = folder / "wandb-id.txt"
    if not file.exists():
        file.write_text(secrets.token_hex(8))
    return file.read_text().strip()


@contextlib.contextmanager
def _wandb(project: str, folder: Path, record: RunRecord) -> Iterator[Send]:
    import wandb

    place = folder.resolve()
    stored = record.to_json()
    config = record.config | {name: stored[name] for name in ("agent", "seed", "env", "data")}
    try:
        run = wandb.init(
            project=project,
            id=_id_of(folder),
            name="/".join(place.parts[-3:])[-_LONGEST_NAME:],
            group="/".join(place.parts[-3:-1])[-_LONGEST_NAME:],
            config=config,
            dir=folder,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True),
        )
    except wandb.Error as error:
        raise InputError(f"Weights & Biases: {first_line(error)}") from None
    first_new = run.step

    def send(row: dict[str, Any]) -> None:
        if row["step"] >= first_new:
            run.log({name: value for name, value in row.items() if name != "step"}, step=row["step"], commit=True)

    with run:
        yield send
