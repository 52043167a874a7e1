PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

.PHONY: demo test lint

demo: .venv/.demo
	$(BIN)/python examples/water.py

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(TORCH) -e ".[$*]"
	touch $@
