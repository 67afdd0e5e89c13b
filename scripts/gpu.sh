#!/usr/bin/env bash
# The first figures, then the tests, then the other benchmarks, on a GPU. `make gpu` runs this.
# A PYTHON whose JAX finds a GPU is used as it is, with any wheels in the folder WHEELS, and nothing is downloaded.
# Otherwise build/gpu gets JAX with the extra CUDA, which is cuda12 or cuda13. PLATFORM=cpu rehearses all this.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
finds_device="import jax; print(jax.devices('${PLATFORM:-gpu}'))"

if "$python" -c "$finds_device" 2>/dev/null; then
    export PYTHONPATH="$PWD:$PWD/build/wheels${PYTHONPATH:+:$PYTHONPATH}"
    if [[ -n ${WHEELS:-} ]]; then
        "$python" -m pip install --quiet --no-index --no-deps --upgrade --target build/wheels "$WHEELS"/*.whl
    fi
else
    "$python" -m venv build/gpu
    python=build/gpu/bin/python
    "$python" -m pip install --quiet --editable ".[dev,${CUDA:-cuda12}]"
    "$python" -c "$finds_device"
fi

status=0
"$python" benchmarks/stacks.py || status=1
"$python" -m pytest --continue-on-collection-errors || status=1
"$python" benchmarks/training_speed.py || status=1
"$python" benchmarks/scaling.py || status=1
exit $status
