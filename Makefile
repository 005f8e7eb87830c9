# Each command sets up a virtual environment of its own. PYTHON must be 3.11 or later.
PYTHON ?= python3
ARGS ?=

.PHONY: demo test lint bench bench-quick

demo: .venv-demo/installed
	.venv-demo/bin/abc-agents $(ARGS)

test: .venv-test/installed
	.venv-test/bin/pytest -n 2 $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-quick: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks --quick $(ARGS)

EXTRAS_test = [dev]
EXTRAS_bench = [dev,bench]

.venv-%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --constraint constraints.txt --editable ".$(EXTRAS_$*)"
	touch $@
