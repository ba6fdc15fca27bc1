PYTHON ?= python3
BIN := .venv/bin

.PHONY: install pretrain test lint gpu-check

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

pretrain: install
	$(BIN)/actwise pretrain $(ARGS)

# Each process keeps one Ray cluster. Three keep two cores busy while some tests wait.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# On a GPU machine that has only torch, transformers and pyarrow.
gpu-check:
	PYTHONPATH=platform $(PYTHON) -m unittest --verbose tests.gpu.test_step
	PYTHONPATH=platform $(PYTHON) -m tests.benchmarks.step --batch 512 --steps 10 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
