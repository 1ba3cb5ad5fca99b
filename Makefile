# uv installs the interpreter of .python-version and the libraries of uv.lock into .venv.
UV ?= $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin

# uv compiles no bytecode, so the first import must be allowed to.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all install lint pytest wheel-check docs benchmark upgrade

demo: | $(UV)
	$(UV) sync --quiet --frozen --no-dev --inexact
	$(BIN)/platewise demo

test: install
	$(MAKE) --jobs 2 --old-file install lint docs
	$(MAKE) --old-file install pytest

test-all: test wheel-check
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

install: | $(UV)
	$(UV) sync --quiet --locked

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

wheel-check: install
	$(BIN)/python tests/installation.py wheel --no-nvcc --locked

docs: install
	$(BIN)/zensical build --clean --strict

benchmark: install
	$(BIN)/python benchmarks/everything.py

upgrade: | $(UV)
	$(UV) lock --upgrade

# Any Python that has pip can install uv. The first one on PATH may have no pip, or be too old.
.tools/bin/uv:
	@for python in $$(which -a python3 python); do \
		(cd / && "$$python" -m pip install --quiet --only-binary :all: --target "$(CURDIR)/.tools" uv) \
			2>/dev/null && exit 0; \
	done; \
	echo "Cannot install uv with pip. Install it (https://docs.astral.sh/uv/), and run make again." >&2; exit 1
