PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
STORE ?= data/results
GPU_PYTHON ?= 3.12
WHEELS ?= pydantic pydantic-core annotated-types typing-inspection loky seaborn
# Containers often run as root, which Jupyter refuses unless told.
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)

.PHONY: lab demo test test-slow lint notebooks constraints runs gpu gpu-wheels

lab: $(READY)
	$(BIN)/jupyter lab notebooks/00_quickstart.ipynb --ServerApp.root_dir=. $(AS_ROOT) $(LAB_FLAGS)

demo: $(READY)
	$(BIN)/bgflab demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# In the order of testpaths, so that the long notebooks start first and both processes end together.
test: lint
	$(BIN)/pytest --nbval --numprocesses 2 --dist loadscope --no-loadscope-reorder

test-slow: $(READY)
	$(BIN)/pytest -m slow

# Re-executes the notebooks in place, and writes figures/ and the README's results.
# STORE and SCALE point them at other runs.
notebooks: $(READY)
	TQDM_DISABLE=1 $(BIN)/python scripts/rerun_notebooks.py $(if $(SCALE),--scale $(SCALE)) \
		$(if $(filter-out file,$(origin STORE)),--store "$(STORE)") notebooks/$(ONLY)*.ipynb
	$(BIN)/python scripts/readme_results.py

runs: $(READY)
	$(BIN)/bgflab queue --store "$(STORE)" $(if $(MINUTES),--minutes $(MINUTES)) $(RUNS_FLAGS)

# For a rented machine: the Python that it has, and .wheels for what that lacks. Another Python's would not import.
gpu:
	PYTHONPATH="$(CURDIR):$(CURDIR)/.wheels/$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')" \
		$(PYTHON) scripts/gpu.py $(if $(STEP),--step $(STEP)) \
		$(if $(MINUTES),--minutes $(MINUTES)) $(if $(WORKERS),--workers $(WORKERS)) \
		$(if $(OUT),--out "$(OUT)") $(if $(REHEARSE),--rehearse) $(GPU_FLAGS)

gpu-wheels:
	rm -rf .wheels
	$(PYTHON) -m pip install --quiet --target .wheels/$(GPU_PYTHON) --no-deps --no-compile --only-binary :all: \
		--python-version $(GPU_PYTHON) --platform manylinux2014_x86_64 --constraint constraints.txt $(WHEELS)

# Pins what .venv holds now.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "bgflab needs Python 3.11 or newer; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
