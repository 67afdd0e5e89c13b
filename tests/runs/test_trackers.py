"""Trackers get each run's rows once."""

import shutil

import numpy as np
import pytest
from locations import FRAGILE

import jaxrl_offline as jo
from jaxrl_offline.runs import trackers
from jaxrl_offline.runs.folder import RunFolder

pytestmark = pytest.mark.exact_matmul


@pytest.mark.quick_compilation
def test_a_folder_that_is_trained_afresh_gets_a_new_wandb_id(tmp_path):
    first = trackers._id_of(tmp_path)
    assert trackers._id_of(tmp_path) == first
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    assert trackers._id_of(tmp_path) != first


def test_tensorboard_has_each_row_once_after_a_resume(fields, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    for steps in 20, 40:
        [run] = jo.train(FRAGILE, fields, tmp_path, {"ramp": 0}, steps=steps, log_every=10, tensorboard=True)
    logged = events.EventAccumulator(f"{run.path}/tensorboard").Reload().Tensors("drift")
    values = [(event.step, *event.tensor_proto.float_val) for event in logged]
    np.testing.assert_allclose(values, [(row["step"], row["drift"]) for row in RunFolder(run.path).metrics()], 1e-6)
