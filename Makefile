PYTHON ?= python3
VENV ?= .venv
OUT ?= out/demo
SCALE ?= 0.5
BIN := $(VENV)/bin

# uv leaves compiling to the first import. Without the cache, every camera's process would compile SciPy.
unexport PYTHONDONTWRITEBYTECODE
# A sourced ROS would put its own packages before those of the environment.
unexport PYTHONPATH

.PHONY: demo test test-slow lint dev api

demo: $(VENV)/.core
	$(BIN)/viewsphere demo $(OUT) --scale $(SCALE)

test: dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -m "not slow"

test-slow: dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -m slow

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: dev
	$(BIN)/python -m tools.api_reference

dev: $(VENV)/.dev

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.core: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --editable ".[dev]"
	touch $@
