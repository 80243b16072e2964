PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint bench gpu-check results install browser

demo: install
	$(BIN)/mishear demo

# Neither installing nor linting fills two cores, so something else runs beside them.
test:
	$(MAKE) --jobs 2 .venv/dev-installed browser
	$(MAKE) --jobs 2 lint pytest

# The models are small, so a process on each core is faster than threads.
pytest: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal $(ARGS)

bench: .venv/dev-installed
	$(BIN)/python -m mishear.benchmarks $(ARGS)

gpu-check: install
	$(BIN)/mishear gpu-check $(ARGS)

results: install
	$(BIN)/python -m mishear.experiments $(ARGS)

# mypy must see the repository's root under the package's name.
lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	link=$$(mktemp -d) && ln -s "$(CURDIR)" "$$link/mishear" && \
	    (cd "$$link" && "$(CURDIR)/$(BIN)/mypy" --config-file mishear/pyproject.toml \
	        --cache-dir "$(CURDIR)/.mypy_cache" mishear); \
	    status=$$?; rm -r "$$link"; exit $$status

# For the tests of report.html. Where it cannot be installed, they skip and say why.
browser:
	@if ! command -v chromedriver >/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	    apt-get update -qq && \
	    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium chromium-driver; \
	fi

install: .venv/installed

# Where PYTHONDONTWRITEBYTECODE is set, every command would compile its imports again. This does it once, on all
# cores and for the source too, which pip would leave out. A few packages ship files that are not meant to compile.
.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --editable .
	-$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/(tests?|testing|runs)/' .
	touch $@

# uv fetches and unpacks in parallel, and the tests compile only what they import. The last packages are test
# references, whose own dependencies are large, unused, and would downgrade ours.
.venv/dev-installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade uv
	$(BIN)/uv pip install --python $(BIN)/python --editable '.[dev,bench]'
	$(BIN)/uv pip install --python $(BIN)/python --no-deps robustness asteroid asteroid-filterbanks asr-attacks
	touch $@
