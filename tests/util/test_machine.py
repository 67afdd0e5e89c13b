"""The machine's cores, memory and backends are detected."""

import os

import jax
import numpy as np
import pytest

from jaxrl_offline._util import machine
from jaxrl_offline._util.float64 import float64

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def test_cores_and_memory_are_the_allocations(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    for name, text in {"own": "0::/job/step", "job/memory.max": "5000", "job/step/memory.max": "max"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "job/cpu.max").write_text("250000 100000")
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.cores(), machine.memory()) == (3, 5000)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert machine.cores() == 2


def test_double_precision_needs_no_cpu_backend(monkeypatch):
    def without_cpu(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "devices", without_cpu)
    with float64():
        assert jax.numpy.ones(()).dtype == np.float64
