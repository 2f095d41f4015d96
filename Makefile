PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# Most installed modules are never imported, so each is compiled when it first is.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs reproduce

demo: $(INSTALLED)
	$(BIN)/unbraid demo

# The tests' models are too small to share among threads, so each core takes files of its own.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages keep their places, so that their links work in the repository too.
docs: $(INSTALLED)
	rm -rf build/pages && mkdir -p build/pages
	tar cf - README.md CHANGELOG.md CITATION.cff LICENSE docs benchmarks/README.md | tar xf - -C build/pages
	$(BIN)/mkdocs build --strict

# A set that cannot be had costs only its own tables.
reproduce: export UNBRAID_DATA ?= data
reproduce: $(INSTALLED)
	-$(BIN)/python -m benchmarks.fetch
	$(BIN)/python -m benchmarks.reproduce $(if $(QUICK),--quick)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev,benchmarks,explorer,export,heic,parquet,pretrained]'
	touch $@
