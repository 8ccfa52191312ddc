# make train ARGS="algo=ppo seed=1"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: train test quick lint install

train: .venv/.installed
	$(BIN)/python -m sb3_control algo=ddpg env=reacher20 $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

quick: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) -e ".[dev]"
	touch $@
