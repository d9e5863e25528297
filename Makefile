PYTHON ?= python3
# aiperf does not run on 3.14.
AIPERF_PYTHON ?= python3.13
BIN := .venv/bin
PEERS := .tools/peers
ENGINES := vllm vllm-newest ray-serve sglang llama.cpp litert-lm llama-cpp-python ollama kubernetes
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct

.PHONY: demo test test-core test-manual test-engines engines lint benchmark benchmark-gpu

# Each run measures afresh. To resume one, repeat the command that make prints.
demo: .venv/.demo
	$(BIN)/inferdyno run examples/quickstart.yaml --out inferdyno-runs/demo-$(shell date +%Y%m%d-%H%M%S)

test: .venv/.dev
	$(BIN)/python -m compileall -q src  # Hundreds of tests start the command.
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Without the extras, nothing holds tokenizers back.
test-core:
	$(PYTHON) -m venv .tools/core
	.tools/core/bin/pip install --quiet --upgrade -c constraints.txt -e . pytest trustme
	.tools/core/bin/pytest tests/test_streams.py tests/test_generators.py

test-manual: .venv/.dev
	$(BIN)/pytest tests/manual

# In a network with nothing but loopback, so that no engine can call out or be called.
test-engines: engines
	PATH="$$PATH:$(CURDIR)/.tools/engines/kubernetes/bin" HF_HUB_OFFLINE=1 \
		unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' - \
		$(BIN)/pytest tests/engines $(PYTEST_OPTIONS)

engines: $(ENGINES:%=.tools/engines/%/.installed) .tools/engines/smollm2-q8_0.gguf

.tools/engines/%/.installed:
	tests/engines/install.sh $* .tools/engines/$*

.tools/engines/smollm2-q8_0.gguf: .venv/.dev
	mkdir -p $(@D)
	$(BIN)/python src/inferdyno/targets/fetch_weights.py /dev/null $(MODEL)
	$(BIN)/python examples/to_gguf.py $@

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
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/tuning.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/inferdyno run benchmarks/cpu-engine.yaml --out inferdyno-runs/cpu-engine-$(shell date +%s)

# GPU_MODEL may be the model's config.json, where the hub cannot be reached.
benchmark-gpu: .venv/.dev
	$(BIN)/pytest tests/serve -m "not real_engine"
	$(BIN)/python benchmarks/gpu_engine.py $(GPU_MODEL:%=--model %)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[torch]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[torch,ray,tune,parquet,dev]"
	touch $@ .venv/.demo

# The Rust client is one file in vLLM's wheel, and runs without the rest.
$(PEERS)/vllm-rs: | $(BIN)/pip
	$(BIN)/pip download --quiet --no-deps --dest $(PEERS)/wheel vllm==0.36.0
	$(BIN)/python -m zipfile -e $(PEERS)/wheel/*.whl $(PEERS)/wheel/files
	install $(PEERS)/wheel/files/vllm/vllm-rs $@
	rm -r $(PEERS)/wheel

$(PEERS)/aiperf/bin/aiperf:
	$(AIPERF_PYTHON) -m venv $(PEERS)/aiperf
	$(PEERS)/aiperf/bin/pip install --quiet aiperf==0.13.0
