PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-lowest fuzz check docs benchmark gpu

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

gpu: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	$(BIN)/python -c 'import jax; print(jax.devices("gpu"))'
	$(MAKE) --keep-going test benchmark

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
