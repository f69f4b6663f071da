PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest
INSTALLED := .venv/.installed
LOWEST := .venv-lowest

.PHONY: install demo test test-servers test-real-data test-lowest lint docs reference

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[cinemagoer,dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/recmill demo

test: $(INSTALLED)
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist loadfile

test-servers: $(INSTALLED)
	$(PYTEST) -m "servers or processes or tutorials"

test-real-data: $(INSTALLED)
	$(PYTEST) -m real_data

# Each direct dependency is at the lowest version that pyproject.toml admits. The test tools are added at their newest.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install uv
	$(LOWEST)/bin/uv pip compile --quiet --no-cache --python $(LOWEST) --resolution lowest-direct --extra cinemagoer \
		--output-file $(LOWEST)/constraints.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --no-cache --python $(LOWEST) --constraint $(LOWEST)/constraints.txt \
		--editable ".[cinemagoer,dev]"
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -m "not real_data"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Any warning, such as a broken link or a page that the navigation lacks, fails the build.
docs: $(INSTALLED)
	rm -rf build/site build/doctrees
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site

reference: $(INSTALLED)
	$(BIN)/python -m docs.generator
