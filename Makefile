PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: test demo docs lint check-bounds check-bench bench microbench

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

demo: $(VENV)/.base
	$(BIN)/fastkmcc demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q --fail-on-warning --fresh-env docs build/docs

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# One thread, since a parallel loop loses its errors. The flag is part of the cache's key.
check-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest -q -n 2 \
		tests/backends/cpu/test_operator.py tests/backends/cpu/test_vector_math.py tests/gaussian_process tests/online tests/forecasting tests/serialization

# One process: the baselines' OpenMP threads are very slow on shared cores.
check-bench: $(VENV)/.test $(VENV)/.bench
	$(BIN)/pytest -q --benchmark-disable asv_bench/test_*.py

microbench: $(VENV)/.test
	$(BIN)/pytest -q asv_bench/test_inner_loops.py

# Measures the last commit. The baselines get the BLAS that suits the processor.
MACHINE ?= local
bench: $(VENV)/.bench
	$(BIN)/asv machine --machine $(MACHINE) --yes
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u OPENBLAS_NUM_THREADS $(BIN)/asv run --machine $(MACHINE) -e 'HEAD^!'
	$(BIN)/python asv_bench/report.py $(MACHINE)
