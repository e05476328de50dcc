PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: demo app test test-oldest lint docs benchmarks

demo: $(VENV)/.product
	$(BIN)/python examples/make_claims.py $(DEMO)
	$(BIN)/nearwise fit $(DEMO)/simulated-claims.csv --target cost --id claim_id \
		--model $(DEMO)/claims.nearwise --report $(DEMO)/report.html
	$(BIN)/nearwise predict $(DEMO)/claims.nearwise $(DEMO)/new-claims.csv --interval 0.9
	$(BIN)/nearwise explain $(DEMO)/claims.nearwise $(DEMO)/new-claims.csv --row 1
	@echo "The claims are simulated. Open $(DEMO)/report.html for the report."

app: $(VENV)/.product
	$(BIN)/python examples/make_claims.py $(DEMO)
	$(BIN)/nearwise app $(DEMO)/simulated-claims.csv

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist loadfile -q

# The same tests, beside the oldest release of each library that pyproject.toml allows.
test-oldest:
	mkdir -p build
	sed -E '/^dependencies/,/^dev/!d; s/\[[a-z,]+\]//g' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > build/oldest.txt
	$(MAKE) test VENV=build/oldest PIP_OPTIONS="--constraint build/oldest.txt"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site
	@echo "Open build/site/index.html."

# TABLES is a folder of real tables, as docs/performance.md describes.
benchmarks: $(VENV)/.bench
	$(BIN)/python benchmarks/run_all.py $(if $(TABLES),--tables $(TABLES))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --editable ".[$*]"
	touch $@
