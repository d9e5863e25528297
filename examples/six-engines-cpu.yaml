# six-engines.yaml at a CPU's size, with Ollama in place of mistral.rs. `make engines` installs
# all that it needs. Each engine has one thread, and the weights are not the same build in all.
model: HuggingFaceTB/SmolLM2-135M-Instruct

workloads:
  long-in: {input_tokens: 128, max_output_tokens: 32}
  long-out: {input_tokens: 64, output_tokens: 64, ranked: false}
loads: {concurrency: [1, 4], requests: [4, 12]}

deployments:
  vllm:
    engine: vllm
    environment: ../.tools/engines/vllm
    settings: {device: cpu, dtype: float32, threads: 1, context: 1024, max_sequences: 4}
    args: [--enforce-eager]
  sglang:
    extends: vllm
    engine: sglang
    environment: ../.tools/engines/sglang
    settings: {kv_cache_tokens: 8192}
    args: [--attention-backend, torch_native, --disable-overlap-schedule]
  pytorch:
    engine: torch
    settings: {device: cpu, threads: 1, context: 1024, max_sequences: 4}
  llama.cpp:
    engine: llama.cpp
    environment: ../.tools/engines/llama.cpp
    model: ../.tools/engines/smollm2-q8_0.gguf
    settings: {device: cpu, threads: 1, context: 1024, max_sequences: 4}
  ollama:
    extends: llama.cpp
    engine: ollama
    environment: ../.tools/engines/ollama
  litert-lm:
    engine: litert-lm
    environment: ../.tools/engines/litert-lm
    model: ../.tools/engines/smollm2.litertlm
    settings: {device: cpu, threads: 1, context: 1024}
