# How far each build of one small model drifts from its float32 answers.
# llama.cpp needs llama-server on PATH, and the file that `make engines` writes.
model: HuggingFaceTB/SmolLM2-135M-Instruct
workloads:
  chat: {input_tokens: 64, output_tokens: 8}
loads: {concurrency: 1, requests: 4}
quality:
  tasks: [{task: agreement, limit: 200, max_output_tokens: 32}]
deployments:
  float32: {settings: {device: cpu}}
  identical: {extends: float32}
  ngram: {extends: float32, settings: {speculation: {ngram: 5}}}
  fp8-cache: {extends: float32, settings: {kv_cache: fp8}}
  int8: {extends: float32, settings: {quantization: int8}}
  int4: {extends: float32, settings: {quantization: int4}}
  llama.cpp-q8:
    engine: llama.cpp
    model: ../.tools/engines/smollm2-q8_0.gguf
    settings: {device: cpu, context: 512, max_sequences: 16}
