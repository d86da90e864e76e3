# The offline coder needs the version in .python-version. All else runs on newer ones too.
PYTHON ?= $(shell command -v python$(file <.python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/horizon demo

test: .venv/dev
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(wildcard replay_videos/*) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml $(wildcard replay_videos/*) | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
