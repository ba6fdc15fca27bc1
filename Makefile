PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip
EXTRAS ?= dev

.PHONY: install pretrain test test-large lint gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(INSTALLER) install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

pretrain: install
	$(BIN)/actwise pretrain $(ARGS)

# Each process keeps one Ray cluster. Three keep two cores busy while some tests wait.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-large: install
	$(BIN)/pytest -m large $(ARGS)

# On a GPU machine. It needs no network, Ray or MLflow.
gpu-check: export PYTHONPATH := platform:$(PYTHONPATH)
gpu-check: export PATH := $(abspath $(BIN)):$(PATH)
gpu-check:
	python3 -m pytest --numprocesses 6 tests/gpu
	python3 -m tests.benchmarks.step --batch 2048 --steps 20 --compile \
		--baseline --baseline_micro 128 256 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
