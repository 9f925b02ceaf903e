# Each target sets up what it needs: system headers, a virtual environment, and ringload in it.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py pyproject.toml $(wildcard ext/*/* ext/*/*/*)

PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4

.PHONY: bench dist docs gpu-kit lint pillow-simd sanitize
.PHONY: test test-contract test-floors test-frameworks test-gpu-kit test-slow

bench: $(VENV)/.installed-core
	$(BIN)/python -m ringload.bench $(ARGS)

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not frameworks and not slow" --ignore tests/contract $(ARGS)

# Alone, because these fork all the time, and a fork costs more with torch loaded.
test-contract: $(VENV)/.installed-dev
	$(PYTEST) -m "not frameworks" tests/contract $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m "slow and not frameworks" --ignore tests/contract $(ARGS)

test-frameworks: $(VENV)/.installed-frameworks
	$(PYTEST) -m frameworks $(ARGS)

test-floors: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python tools/test-floors.sh $(ARGS)

docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html

dist:
	sh tools/install-headers.sh
	PYTHON=$(PYTHON) tools/build-dist.sh dist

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
