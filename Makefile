PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install -q

# On Linux, PyPI's torch brings gigabytes of CUDA. So a CPU build is tried first: a wheel that pip
# has at hand, then PyTorch's own. Failing both, pip takes any torch in the declared range.
# TORCH names a requirement to install instead: `make demo TORCH=torch` takes PyPI's.
CPU_TORCH := $(INSTALL) --no-deps --no-index torch \
	|| $(INSTALL) --no-deps --index-url https://download.pytorch.org/whl/cpu torch

.PHONY: demo test lint oldest

demo: $(VENV)/.demo
	$(BIN)/python examples/water.py

test: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests, with each package at its lower bound in pyproject.toml. Needs Python 3.11.
# For torch's too, add TORCH=torch==2.11.
oldest:
	mkdir -p .venv
	grep -oE '"[A-Za-z][^"]*>=[0-9.]+"' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' \
		| grep -vE '^(torch|setuptools)==' > .venv/oldest.txt
	$(MAKE) test VENV=.venv/oldest PINS="-c .venv/oldest.txt"

$(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(if $(TORCH),$(INSTALL) "$(TORCH)",($(CPU_TORCH)) 2>/dev/null || true)
	$(INSTALL) $(PINS) -e ".[$*]"
	touch $@
