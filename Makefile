PYTHON ?= python3
BIN := .venv/bin
KERNEL := $(wildcard $(addprefix jaxmem/ops/kernels/*/*.,cc cu h))

.PHONY: demo test test-real test-long lint

demo: .venv/.installed
	$(BIN)/jaxmem demo --out=runs/demo

# Tiny random models only: no download beyond the packages.
test: .venv/.installed
	$(BIN)/pytest -n 2 --dist loadscope -m "not real and not peers and not slow"

# Real weights, real data (found through JAXMEM_DATA), peer libraries and real processes.
test-real: .venv/.peers
	$(BIN)/pytest -n 2 --dist loadscope -m "(real or peers or slow) and not long"

# What CI has no time for. Run it after a change to a benchmark, to sharding or to retrieval.
test-long: .venv/.peers
	$(BIN)/pytest -n 2 -m long

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(KERNEL) tests/ops/*.cc

# Installing compiles the kernel.
.venv/.installed: pyproject.toml hatch_build.py $(KERNEL)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@

.venv/.peers: .venv/.installed
	$(BIN)/pip install --quiet -e ".[peers]"
	touch $@
