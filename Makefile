PYTHON ?= python3
BIN := .venv/bin
# More workers than two cores, since many tests wait for a server.
WORKERS ?= 3
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
# The tests start Python a thousand times, and each start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo docs lint test test-all proofs chaos bench

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[all,dev]'
	touch $@

demo: setup
	$(BIN)/rowtailor demo

docs: setup
	$(BIN)/mkdocs build

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m 'not extended and not proof'

test-all: test
	$(PYTEST) -m 'extended and not proof'

proofs: chaos
	$(PYTEST) -m proof

SEED ?= 1
SOURCE ?= postgres
SINK ?= table
chaos: setup
	$(BIN)/python -m tests.chaos --kills 200 --seed $(SEED) --source $(SOURCE) --sink $(SINK)

# make bench ONLY="apply run" picks some of them.
bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
