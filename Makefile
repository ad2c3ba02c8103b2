# Each target sets up what it needs, on a machine with python3 (3.11 or later), make and git.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
TEST_PROGRAMS := act actionlint gh jq shellcheck typescript zizmor

.PHONY: demo test quick docs lint pins

# The tests start the command hundreds of times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

demo: .venv/.base
	$(BIN)/infersweep demo

test: .venv/.dev .tools/.installed
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

quick: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow" $(ARGS)

# Writes docs/reference/ from the code.
docs: .venv/.dev
	$(BIN)/python -m tests.manual.reference

lint: .tools/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	CONDA_PREFIX="$(CURDIR)/.tools" PATH="$(CURDIR)/.tools/bin:$$PATH" tsc --project utils/infersweep/report/assets/tsconfig.json

# Pins the newest versions that pyproject.toml allows.
pins: .venv/.dev
	$(BIN)/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[dev,evals]"
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev,evals]"
	@touch $@ .venv/.base

.tools/.installed: Makefile | .venv/.dev
	$(BIN)/python -m infersweep.workspace.conda .tools $(TEST_PROGRAMS)
