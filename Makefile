PYTHON ?= python3
LOWEST ?= .venv-lowest
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint wheel-check lowest bench

demo: .venv/has-engine
	$(BIN)/python -m engine.backtest configs/sp500.toml

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses 2 -q

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: .venv/has-test
	$(BIN)/python .ci/check_wheel.py

# TESTS narrows the run, as in `make lowest TESTS=tests/data`.
lowest:
	$(PYTHON) .ci/check_lowest.py $(LOWEST) $(TESTS)

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.peers

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-engine: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	$(BIN)/python -m compileall -q engine strategies adapters
	touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
