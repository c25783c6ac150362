PYTHON ?= python3
BIN = .venv/bin

.PHONY: test test-quick test-slow lint services

# Everything but the slow tests. It builds real images, and starts Slurm, a registry and Docker.
test:
	$(MAKE) --jobs 2 lint services
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile --durations=15

# No network, no images and no services.
test-quick: lint
	$(BIN)/pytest -m "not real and not slow"

test-slow: .venv/.installed services
	$(BIN)/pytest -m slow

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

services:
	bash scripts/install_test_services.sh

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
