# Every path here is relative, so that the checkout's own may hold spaces.
PYTHON ?= python3
BIN := .venv/bin
# The extra that brings the CuPy for this machine's driver; empty without a GPU.
GPU ?= $(shell "$(PYTHON)" src/gpuchar/gpu/presence.py)
GPU := $(GPU)
PINS := -c requirements/common.txt -c requirements/$(or $(GPU),cuda13).txt
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PINS)
INPUTS := pyproject.toml $(wildcard requirements/*.txt)
RUN_READY := .venv/ready-$(or $(GPU),cpu)
TEST_READY := .venv/ready-test
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: run test test-all test-slurm test-sanitizer lint generated pins

run: $(RUN_READY)
	$(BIN)/python -m gpuchar run $(ARGS)

test: lint
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: lint
	$(PYTEST) $(ARGS)

# Part of `make test-all` too, where it is skipped without root and SLURM's programs.
test-slurm: $(TEST_READY)
	$(BIN)/python -m pytest tests/fleet $(ARGS)

# Needs an NVIDIA GPU and compute-sanitizer.
test-sanitizer: $(TEST_READY)
	sh tests/sanitize.sh $(BIN)/python $(ARGS)

lint: $(TEST_READY)
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m snakefmt --check Snakefile workflow
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache

generated: $(RUN_READY)
	$(BIN)/python -m gpuchar.config.reference
	$(BIN)/python -m gpuchar.report.verdict_tables

# Needs uv.
pins:
	sh requirements/update.sh

$(BIN)/pip:
	@"$(PYTHON)" -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "gpuchar needs Python 3.11 or newer: make PYTHON=/path/to/python3.11")'
	"$(PYTHON)" -m venv .venv

# Two builds of CuPy overwrite each other's files, so an earlier one goes first.
$(RUN_READY): $(INPUTS) | $(BIN)/pip
	@echo "Installing gpuchar into .venv, $(if $(GPU),with CuPy for $(GPU),without CuPy: no GPU driver was found)"
	@rm -f .venv/ready-*
	@$(BIN)/python -m pip uninstall -qq --disable-pip-version-check -y cupy-cuda12x cupy-cuda13x cupy-rocm-7-0
	$(INSTALL) -e '.$(GPU:%=[%])'
	@touch $@

# NVRTC compiles the kernels with no GPU.
$(TEST_READY): $(RUN_READY)
	$(INSTALL) -e '.[test]' cuda-pathfinder 'cuda-toolkit[cudart,nvrtc]'
	@touch $@
