# `make run` and `make test` set up .venv by themselves.
# To use an environment that already has the packages: make test PYTHON=python3
# To choose the build of torch that goes into .venv:   make test TORCH=torch==2.13.0
PYTHON ?= .venv/bin/python
TORCH ?= torch
WORKERS ?= auto

READY := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/ready)
CUDA_SOURCES := $(shell find src tests -name '*.cuh' -o -name '*.h' -o -name '*.cpp')
CLANG_FORMAT := $(PYTHON) -c 'import clang_format; clang_format.clang_format()'
export PYTHONPATH := src$(if $(PYTHONPATH),:$(PYTHONPATH))

.PHONY: run quick test lint format sanitize

run: $(READY)
	$(PYTHON) examples/photograph.py

quick: lint
	$(PYTHON) -m pytest -q -n $(WORKERS) --maxprocesses 8 @tests/quick.txt

test: $(READY)
	$(PYTHON) -m pytest -q -m alone tests/gpu
	$(PYTHON) -m pytest -q -m 'not alone' -n $(WORKERS) --maxprocesses 8

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-cache
	@$(CLANG_FORMAT) --dry-run --Werror $(CUDA_SOURCES)

format: $(READY)
	$(PYTHON) -m ruff check --fix-only -q .
	$(PYTHON) -m ruff format -q .
	@$(CLANG_FORMAT) -i $(CUDA_SOURCES)

# cuda-bindings probes for driver functions that may be missing, which would count as errors.
# Needs a GPU and compute-sanitizer. With torch's allocator off, each tensor has its own bounds.
sanitize: $(READY)
	for tool in memcheck racecheck; do \
	  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	    --report-api-errors no --kernel-name kns=batchfact $(PYTHON) tools/sanitize.py || exit; \
	done

.venv/ready: pyproject.toml
	python3 -m venv .venv
	.venv/bin/python -m pip install -q '$(TORCH)' -e '.[dev]'
	touch $@
