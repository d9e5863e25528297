# The built-in engine against transformers' continuous batching, at 8 requests on a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
workloads:
  short: {input_tokens: 128, output_tokens: 128}
  long-in: {input_tokens: 512, output_tokens: 128}
loads: {concurrency: 8, requests: 32}

deployments:
  transformers:
    engine: transformers
    settings: {device: cpu, dtype: float32, continuous_batching: true, kv_cache_tokens: 16384}
  torch:
    engine: torch
    settings: {device: cpu, dtype: float32}
