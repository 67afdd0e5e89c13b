"""A policy as an ONNX model, through jax2onnx."""

import contextlib
import json
import logging
import os
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError, first_line, require_extra
from jaxrl_offline.policy.export import SCHEMA_VERSION, check_mask
from jaxrl_offline.policy.trained import Policy

FORMAT_VERSION = 1

_OPSET = 21
_ROWS_CHECKED = 200


def export_onnx(policy: Policy, path: str | os.PathLike, mask: bool = False) -> Any:
    """Writes and returns a model from `observation`, any `goal`, and with `mask` also `legal`, to `action`.

    Its metadata hold the schema of a policy that was trained on a table. It is written only once onnxruntime has
    given the policy's own actions.
    """
    for module in "jax2onnx", "onnxruntime":
        require_extra(module, "onnx", "--format onnx")
    files.check_output(files.path(path), overwrite=True)
    if policy.uses_noise or policy.has_memory:
        lack = "keeps a memory" if policy.has_memory else "draws random numbers when it acts"
        raise InputError(f"This agent {lack}, so it has no ONNX form. Use --format jax")
    if policy.interface.images and policy.interface.layout:
        raise InputError("A policy on images among other parts has no ONNX form. Use --format jax")
    check_mask(policy, mask)

    inputs = _examples(policy, mask)
    try:
        model = _converted(policy, inputs)
        actions = _run(model, inputs)
    except Exception as error:  # the converter and the runtime each have their own
        raise InputError(f"This agent has no ONNX form: {first_line(error)}. Use --format jax") from None
    with jax.default_matmul_precision("highest"):  # the runtime's, where a TPU's own is bfloat16
        expected = policy(**inputs)
    tolerance = 0 if policy.interface.discrete else 0.01 * np.asarray(policy.scaler.half_range)
    # Rounding may break a near tie between discrete actions.
    if actions.shape != expected.shape or np.mean(np.abs(actions - expected) <= tolerance) < 0.98:
        raise InputError("The ONNX form of this agent would act differently. Use --format jax")

    model.metadata_props.add(key="jaxrl_offline_format_version", value=str(FORMAT_VERSION))
    if policy.schema:
        schema = {"format_version": SCHEMA_VERSION, **policy.schema.to_json()}
        model.metadata_props.add(key="schema", value=json.dumps(schema))
    with files.replacing(path) as file:
        file.write(model.SerializeToString())
    return model


def _examples(policy: Policy, mask: bool) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    sizes = policy.interface
    mean, scale = map(np.asarray, (policy.scaler.observation_mean, policy.scaler.observation_scale))
    observation: np.ndarray = (mean + scale * rng.normal(size=(_ROWS_CHECKED, len(mean)))).astype(np.float32)
    if sizes.states:
        observation = rng.integers(sizes.states, size=_ROWS_CHECKED, dtype=np.int32)
    for (_, shape), peak in zip(sizes.images, policy.spec.pixel_peaks, strict=True):
        observation = rng.integers(peak + 1, size=(_ROWS_CHECKED, *shape), dtype=np.uint8)
    inputs = {"observation": observation} | ({"goal": observation[::-1].copy()} if policy.needs_goal else {})
    if not mask:
        return inputs
    legal = rng.random((_ROWS_CHECKED, sizes.action_size)) < 0.5
    legal[np.arange(_ROWS_CHECKED), policy(**inputs)[::-1]] = True
    return inputs | {"legal": legal}


def _converted(policy: Policy, inputs: dict[str, np.ndarray]) -> Any:
    import jax2onnx

    shapes: Any = [jax.ShapeDtypeStruct(("batch", *x.shape[1:]), x.dtype) for x in inputs.values()]
    with _quietly():
        return jax2onnx.to_onnx(
            lambda *given: policy(**dict(zip(inputs, given, strict=True))),
            shapes,
            model_name="policy",
            opset=_OPSET,
            input_names=list(inputs),
            output_names=["action"],
        )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silences the converter's own messages. Its result is checked by running the model instead."""
    logger = logging.getLogger("onnx_ir")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _run(model: Any, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, inputs)[
        0
    ]
