# Each target sets up what it needs: system headers, a virtual environment, and ringload in it.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py pyproject.toml $(wildcard ext/*/* ext/*/*/*)

.PHONY: bench gpu-kit test-gpu-kit test test-floors test-frameworks sanitize lint pillow-simd

bench: $(VENV)/.installed-core
	$(BIN)/python -m ringload.bench $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m "not frameworks" $(ARGS)

test-frameworks: $(VENV)/.installed-frameworks
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m frameworks $(ARGS)

test-floors: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python tools/test-floors.sh $(ARGS)

gpu-kit:
	tools/build-gpu-kit.sh

test-gpu-kit: gpu-kit
	tools/rehearse-gpu-kit.sh

sanitize: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python tools/sanitize.sh

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	find ext fuzz tests -name '*.[ch]' | xargs $(BIN)/clang-format --dry-run -Werror

pillow-simd: | $(BIN)/python
	$(BIN)/pip uninstall -y pillow pillow-simd
	CC="cc -mavx2" $(BIN)/pip install --no-cache-dir pillow-simd

$(BIN)/python:
	sh tools/install-headers.sh
	$(PYTHON) -m venv $(VENV)

# The stem names the extras. The extensions are rebuilt whenever their sources change.
$(VENV)/.installed-%: $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@ $(if $(filter frameworks,$*),$(VENV)/.installed-dev)
