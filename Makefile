# Each command sets up a virtual environment of its own. PYTHON must be 3.14 or later.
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
INSTALL = PATH="$(CURDIR)/.venv-$*/bin:$$PATH" .venv-$*/bin/pip install --quiet --constraint constraints.txt
# Box2D comes as C++ source, and does not declare that its build needs SWIG.
BOX2D = $(INSTALL) setuptools swig && $(INSTALL) --no-build-isolation box2d-py

.venv-%/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv-$*
	$(if $(EXTRAS_$*),$(BOX2D))
	$(INSTALL) --editable ".$(EXTRAS_$*)"
	touch $@
