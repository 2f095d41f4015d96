PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint reproduce

demo: $(INSTALLED)
	$(BIN)/unbraid demo

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A set that cannot be had costs only its own tables.
reproduce: export UNBRAID_DATA ?= data
reproduce: $(INSTALLED)
	-$(BIN)/python -m benchmarks.fetch
	$(BIN)/python -m benchmarks.reproduce

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,benchmarks,explorer,pretrained]'
	touch $@
