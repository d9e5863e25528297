# One small model on the built-in engine, in three builds, on a CPU. `make demo` runs this.
model: HuggingFaceTB/SmolLM2-135M-Instruct

workloads:
  chat: {input_tokens: 128, max_output_tokens: 24, cache: [cold, warm]}
loads: {concurrency: [1, 4], requests: [4, 12], warmup: 1}
slo: {ttft_p95: 2s, tpot_p95: 200ms}

deployments:
  base:
    engine: torch
    settings: {device: cpu}
    price: {usd_per_hour: 0.10}  # An example: put in what your machine costs.
  opt:
    extends: base
    settings: {kv_cache: fp8, speculation: {ngram: 5}}
  int8:
    extends: base
    settings: {quantization: int8}
