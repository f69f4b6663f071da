PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest
INSTALLED := .venv/.installed

.PHONY: install demo test test-servers test-real-data lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[cinemagoer,dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/recmill train demo --model gmcf

test: $(INSTALLED)
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist loadfile

test-servers: $(INSTALLED)
	$(PYTEST) -m servers

test-real-data: $(INSTALLED)
	$(PYTEST) -m real_data

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
