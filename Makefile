# Each target installs what it needs into .venv and .tools. docs/contributing.md lists the one exception.
PYTHON ?= python3
BIN := .venv/bin
TESTBED := $(BIN)/python -m tools.testbed

.PHONY: demo test test-full lint gpu-check bench docs pictures

demo: .venv/installed
	$(TESTBED) demo

test: lint
	$(TESTBED) run pytest --numprocesses=2 --dist=loadgroup $(ARGS)

test-full: .venv/installed
	$(TESTBED) run pytest -m full $(ARGS)

# On a machine with a GPU and nvcc. It needs no engine, no network and no Python.
gpu-check:
	@sh tools/gpu-check.sh

bench: .venv/installed
	$(TESTBED) bench $(ARGS)

docs: .venv/installed
	$(BIN)/python -m tools.docs.reference

pictures: .venv/installed
	$(TESTBED) run python -m tools.docs.pictures

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv || { echo "Install Python's venv module (on Debian: python3-venv)."; exit 3; }
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
