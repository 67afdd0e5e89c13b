PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-lowest fuzz check docs benchmark kernels gpu

demo: $(VENV)/.installed
	$(BIN)/python scripts/pendulum.py

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable '.[dev]'
	build/lowest/bin/pytest --numprocesses=auto --maxprocesses=4 $(FLAGS)

fuzz: $(VENV)/.installed-dev
	$(BIN)/python scripts/fuzz.py $(FLAGS)

check: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-dev
	$(BIN)/python scripts/api_reference.py build/api

benchmark: export XLA_PYTHON_CLIENT_PREALLOCATE = false
benchmark: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/training_speed.py $(FLAGS)
	$(BIN)/python benchmarks/scaling.py

# The plugin must be of jaxlib's own version. It brings ptxas, and needs no driver.
kernels: build/kernels/.installed
	build/kernels/bin/python benchmarks/kernels.py $(FLAGS)

build/kernels/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python '>=3.12' build/kernels
	$(BIN)/uv pip install --quiet --python build/kernels --editable . nvidia-cuda-nvcc \
		$(addsuffix ==0.12.1,jax jaxlib jax-cuda13-plugin jax-cuda13-pjrt)
	touch $@

gpu:
	PYTHON='$(PYTHON)' scripts/gpu.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
