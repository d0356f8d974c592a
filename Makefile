# The first Python that is supported. To choose one: make PYTHON=python3.12
IS_SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' 2>/dev/null
PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$each $(IS_SUPPORTED) && echo $$each && exit; done; echo python3)
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
CORE := $(VENV)/.core
EVERYTHING := $(VENV)/.installed
# The tests start hundreds of Python processes, each of which would compile swarmlog again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --dist loadgroup --no-loadscope-reorder
# The extra worker uses the core of a test that waits for a timeout.
QUICK_WORKERS = $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)

.PHONY: install demo quick test docs bench simulate chaos lint format

install: $(EVERYTHING)

$(BIN)/python:
	@$(PYTHON) $(IS_SUPPORTED) || { echo "ERROR: swarmlog needs Python 3.11 to 3.14." \
		"Name one with: make PYTHON=/path/to/python" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(CORE): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing swarmlog and Ray into $(VENV). This takes a minute, once."
	@$(PIP) --editable .
	@touch $@

$(EVERYTHING): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing swarmlog, all its extras and the development tools into $(VENV)."
	@$(PIP) --editable '.[all,dev]'
	@touch $@

# The demo needs no extras, so it gets them only where they are installed already.
demo: $(or $(wildcard $(EVERYTHING)),$(CORE))
	@$(BIN)/python examples/support/demo.py $${MODEL:+--model "$$MODEL"}

quick: $(EVERYTHING)
	$(PYTEST) -n $(QUICK_WORKERS) -m "not (ray or postgres or browser or node or model or slow)" $(ARGS)

test: $(EVERYTHING)
	$(PYTEST) -n logical $(ARGS)

docs: $(EVERYTHING)
	$(BIN)/python scripts/reference.py
	$(BIN)/zensical build --clean --strict

bench: $(EVERYTHING)
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python benchmarks/compare.py $(ARGS)

simulate: $(EVERYTHING)
	@$(BIN)/python -m tests.simulator $(ARGS)

chaos: $(EVERYTHING)
	@$(BIN)/python -m tests.chaos $(ARGS)

lint: $(EVERYTHING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(EVERYTHING)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
