# Each target sets up what it needs. Pass PYTHON=/path/to/python to choose the interpreter.
VENV := .venv
BIN := $(VENV)/bin
PINNED := pyproject.toml constraints.txt

# The probe runs in / too, because pyenv's shims fail here if .python-version names a version
# that is not installed. Python 3.12 comes first, since Provael needs it.
PROBE := import sys; assert sys.version_info >= (3, 11); print(sys.executable)
PYTHON ?= $(shell for name in python3.12 python3.13 python3 python3.11 python; do \
	for folder in . /; do (cd $$folder && $$name -c '$(PROBE)') 2>/dev/null && exit; done; done)

.PHONY: demo install test lint pins

demo: install
	@exec $(BIN)/graders demo $(ARGS)

install: $(VENV)/has-provael $(VENV)/has-formats

# The real model runs alone, because it is several times slower when it shares a core.
# Without root, Playwright can still fetch a Chromium. The last lines name what was skipped.
test: install $(VENV)/has-test
	@.ci/system-packages || $(BIN)/playwright install --no-shell chromium || true
	$(BIN)/pytest -m "real_model and not real_vision"
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "not real_model"

lint: install $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --no-header --quiet --output-file constraints.txt

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or newer was not found; install it, or pass PYTHON=PATH." >&2; exit 2; }
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/has-%: $(PINNED) | $(BIN)/pip
	@echo "Installing flipgrade[$*] into $(VENV)..." >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@
