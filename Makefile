PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin

.PHONY: install demo test lint benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/fedmrl demo

# A file's tests stay on one worker, since many share a running federation or a finished study.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Flower pins its own versions of several libraries, so it lives in a second environment that also sees the first.
benchmark: .venv/installed-flower
	.venv/flower/bin/python -m benchmarks.training $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv unpacks and compiles on every core, and pip on one.
.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev,ray]'
	touch $@ .venv/installed

.venv/installed-flower: benchmarks/requirements.txt | .venv/installed
	$(BIN)/python -m venv .venv/flower
	.venv/flower/bin/pip install --quiet --requirement $<
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(.venv/flower/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	touch $@
