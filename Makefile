# Each target sets up .venv by itself. It needs only make and Python 3.11 or later.
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
EXTRAS ?= dev

.PHONY: demo test lint clean

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-$(EXTRAS)
	$(BIN)/python -m pytest -n auto $(ARGS)

lint: .venv/installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf .venv .hypothesis .mypy_cache .pytest_cache .ruff_cache build dist

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "tilesat needs Python 3.11 or later: make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-$(EXTRAS): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	@touch .venv/installed $@
