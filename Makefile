PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKERS := --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test test-slow test-lowest fuzz check docs results benchmark kernels wheels gpu

demo: $(VENV)/.installed
	$(BIN)/python scripts/pendulum.py

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(WORKERS) -m 'not slow'

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest $(WORKERS) -m slow $(FLAGS)

test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable '.[dev]'
	build/lowest/bin/pytest $(WORKERS) $(FLAGS)

fuzz: $(VENV)/.installed-dev
	$(BIN)/python scripts/fuzz.py $(FLAGS)

check: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-dev
	$(BIN)/python scripts/api_reference.py build/api

results: $(VENV)/.installed
	$(BIN)/python scripts/results.py

benchmark: export XLA_PYTHON_CLIENT_PREALLOCATE = false
benchmark: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/training_speed.py $(FLAGS)
	$(BIN)/python benchmarks/scaling.py

# jaxlib must be of the plugin's own version. nvcc's package brings ptxas, and neither needs a driver.
kernels: build/kernels/.installed
	build/kernels/bin/python benchmarks/kernels.py $(FLAGS)

build/kernels/.installed: setup.cfg
	$(PYTHON) -m venv --clear build/kernels
	build/kernels/bin/pip install --quiet uv jax-cuda13-plugin nvidia-cuda-nvcc
	version=$$(build/kernels/bin/pip show jax-cuda13-plugin | sed -n 's/^Version: //p') && \
		build/kernels/bin/uv pip install --quiet --python build/kernels --editable . jax==$$version jaxlib==$$version
	touch $@

# For a Linux x86-64 machine with no network, whose Python has this version.
WHEELS ?= build/wheels
WHEELS_PYTHON ?= 3.12
wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version $(WHEELS_PYTHON) \
		$(foreach glibc,_2_28 _2_27 _2_17 2014,--platform manylinux$(glibc)_x86_64) \
		--requirement scripts/gpu-wheels.txt --dest '$(WHEELS)'

gpu:
	PYTHON='$(PYTHON)' WHEELS='$(WHEELS)' scripts/gpu.sh $(if $(STAGES),--stages $(STAGES)) \
		$(if $(POLICIES),--policies '$(POLICIES)') $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
