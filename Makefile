PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs wheel benchmark

demo: .venv/installed
	mkdir -p build
	$(BIN)/flowwarden demo -o build/synthetic-conn.log
	$(BIN)/flowwarden detect build/synthetic-conn.log

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto $(PYTEST_OPTIONS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

# The wheel, installed with no extras outside the checkout, must run the main job.
wheel: | $(BIN)/python
	set -e; away=$$(mktemp -d); trap 'rm -rf $$away' EXIT; \
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $$away .; \
	$(PYTHON) -m venv $$away/env; cd $$away; \
	env/bin/pip install --quiet --disable-pip-version-check --no-compile flowwarden-*.whl; \
	env/bin/flowwarden demo -o conn.log; env/bin/flowwarden detect conn.log --state state

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	touch $@ .venv/installed
