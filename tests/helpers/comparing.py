"""Comparisons of trees, datasets and run folders."""

from pathlib import Path

import jax
import numpy as np

from jaxrl_offline.runs.folder import RunFolder


def assert_close(found, expected, rtol=1e-4, atol=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=rtol, atol=atol), found, expected)


def pairs(data):
    return list(zip(data.transitions.observation[:, 0], data.transitions.next_observation[:, 0], strict=True))


def assert_same(data, other):
    np.testing.assert_equal(tuple(data.steps.as_transitions()), tuple(other.steps.as_transitions()))
    np.testing.assert_array_equal(data.usable, other.usable)
    np.testing.assert_array_equal(data.episode_ends, other.episode_ends)
    assert data.fingerprint == other.fingerprint


def contents(out, seed="*"):
    """Everything that must not depend on how a run was interrupted."""
    found = {}
    for run in sorted(Path(out).glob(f"seed-{seed}")):
        found[run.name, "metrics"] = (run / "metrics.jsonl").read_bytes()
        for name in "state.npz", "policy.npz":
            found |= {(run.name, name, key): value.tobytes() for key, value in np.load(run / name).items()}
    assert found
    return found


def saved_state(run):
    return {name: x.tolist() for name, x in np.load(Path(run) / "state.npz").items()}


def last_row(run):
    return RunFolder(run.path).metrics()[-1]
