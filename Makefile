PYTHON ?= python3
BIN := .venv/bin
PEERS := .tools/peers

.PHONY: demo test lint benchmark

# Each run measures afresh. To resume one, repeat the command that make prints.
demo: .venv/.demo
	$(BIN)/inferdyno run examples/quickstart.yaml --out inferdyno-runs/demo-$(shell date +%Y%m%d-%H%M%S)

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: .venv/.dev $(PEERS)/vllm-rs $(PEERS)/aiperf/bin/aiperf
	$(BIN)/python -m compileall -q src  # As an installed copy would be.
	$(BIN)/python benchmarks/load_generator.py --peers $(PEERS)
	$(BIN)/python benchmarks/prompts.py
	$(BIN)/python benchmarks/precision.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[torch]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[torch,ray,dev]"
	touch $@ .venv/.demo

# The Rust client is one file in vLLM's wheel, and runs without the rest.
$(PEERS)/vllm-rs: | $(BIN)/pip
	$(BIN)/pip download --quiet --no-deps --dest $(PEERS)/wheel vllm==0.36.0
	$(BIN)/python -m zipfile -e $(PEERS)/wheel/*.whl $(PEERS)/wheel/files
	install $(PEERS)/wheel/files/vllm/vllm-rs $@
	rm -r $(PEERS)/wheel

$(PEERS)/aiperf/bin/aiperf:
	$(PYTHON) -m venv $(PEERS)/aiperf
	$(PEERS)/aiperf/bin/pip install --quiet aiperf==0.13.0
