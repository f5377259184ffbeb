# Each target makes its own virtual environment under .venvs/, with only what it needs.
PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: run test test-slow test-all bench lint docs clean

run: .venvs/run/ready  ## train on MNIST and draw the graph; ARGS="--epochs 1"
	$(<D)/$(BIN)/python examples/mnist.py $(ARGS)

test: .venvs/test/ready  ## the quick tests
	$(<D)/$(BIN)/python -m pytest -m "not slow" $(ARGS)

test-slow: .venvs/dev/ready  ## the tests that are slow, or need the peers or Chromium
	$(<D)/$(BIN)/python -m pytest -m slow $(ARGS)

test-all: test test-slow

bench: .venvs/bench/ready  ## every benchmark; ARGS="mnist --rounds 1" for fewer
	$(<D)/$(BIN)/python -m benchmarks $(ARGS)

lint: .venvs/lint/ready  ## style, types and the layering of imports
	$(<D)/$(BIN)/ruff check .
	$(<D)/$(BIN)/ruff format --check .
	$(<D)/$(BIN)/mypy --strict tinygrad_ann viz
	$(<D)/$(BIN)/lint-imports

docs: .venvs/test/ready  ## regenerate the reference pages and the pictures
	$(<D)/$(BIN)/python docs/generate.py

clean:
	rm -rf .venvs

# The environment's name is the extra that it installs.
.venvs/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
