PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint benchmarks

demo: $(INSTALLED)
	$(BIN)/unbraid demo

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(INSTALLED)
	$(BIN)/python -m benchmarks.faces
	$(BIN)/python -m benchmarks.ablations
	$(BIN)/python -m benchmarks.pictures
	$(BIN)/python -m benchmarks.sizes
	$(BIN)/python -m benchmarks.angles
	$(BIN)/python -m benchmarks.lfw
	$(BIN)/python -m benchmarks.verification
	$(BIN)/python -m benchmarks.folds
	$(BIN)/python -m benchmarks.flipped_mnist
	$(BIN)/python -m benchmarks.matching
	$(BIN)/python -m benchmarks.rotated_mnist
	$(BIN)/python -m benchmarks.relations
	$(BIN)/python -m benchmarks.search

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,benchmarks,pretrained]'
	touch $@
