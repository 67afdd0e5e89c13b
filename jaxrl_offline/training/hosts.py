"""Several hosts on one run, through `jax.distributed`.

All hosts must launch the same programs in the same order. So the first one decides each chunk of steps, and alone reads
and writes the run. The others only follow its orders, and need no access to its folder.
"""

import contextlib
import enum
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl_offline.errors import InputError, LostHostError, first_line
from jaxrl_offline.runs.options import Options
from jaxrl_offline.runs.record import RunRecord


class Kind(enum.IntEnum):
    BEGIN = 0
    STEPS = 1
    END = 2


class Order(NamedTuple):
    kind: Kind
    seed: int = 0
    step: int = 0
    limit: int = 0


def connect(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Starts JAX's runtime from these flags, or else from a Slurm step of several tasks or from a TPU slice."""
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM, on which the run is saved
    if (coordinator, count, index) != (None, None, None):
        if coordinator is None or count is None or index is None:
            raise InputError("--coordinator, --hosts and --host-index go together")
        if not coordinator.rpartition(":")[2].isdigit() or ":" not in coordinator:
            raise InputError(f"--coordinator is the first host's ADDRESS:PORT, not {coordinator!r}")
        if not 0 <= index < count:
            raise InputError(f"--host-index counts from 0 to below --hosts {count}, so it cannot be {index}")
        jax.distributed.initialize(
            coordinator, count, index, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")
    elif importlib.util.find_spec("libtpu"):
        jax.distributed.initialize()


def are_several(options: Options) -> bool:
    return options.data_parallel and jax.process_count() > 1


def require_same(record: RunRecord) -> None:
    """Refuses hosts that were given different data or settings."""
    wanted = [record.agent_hash, record.data.fingerprint, record.flat_settings, record.options.matmul_precision]
    digest = np.frombuffer(hashlib.sha256(json.dumps(wanted).encode()).digest(), np.uint32)
    with in_contact():
        digests = multihost_utils.process_allgather(digest)
    if len(others := np.flatnonzero((digests != digests[0]).any(axis=1))):
        raise InputError(f"Host {others[0]} has other data or settings than host 0. Give every host the same command")


def exchange(order: Order | None, stopping: bool) -> tuple[Order, bool]:
    """Returns the first host's order, and whether any host wants to stop."""
    with in_contact():
        told = multihost_utils.process_allgather(np.array([*(order or Order(Kind.END)), stopping], np.uint32))
    kind, *numbers = told[0, :-1].tolist()
    return Order(Kind(kind), *numbers), bool(told[:, -1].any())


def from_first(tree: Any) -> Any:
    with in_contact():
        return multihost_utils.broadcast_one_to_all(tree)


def text_of_first(text: str) -> str:
    return from_first(np.frombuffer(text.ljust(64).encode(), np.uint8)).tobytes().decode().rstrip()


@contextlib.contextmanager
def in_contact() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # XLA has no type for these, and raises them from whichever call first needs the result.
        if isinstance(error, InputError) or not any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise
        raise LostHostError(f"lost contact with another host: {first_line(error)}") from None
