# One small model, served two ways, on a CPU. `make demo` runs this.
model: HuggingFaceTB/SmolLM2-135M-Instruct

workloads:
  chat: {input_tokens: 280, output_tokens: 8, cache: [cold, warm]}
loads: {concurrency: [1, 2], requests: [4, 8], warmup: 1}
slo: {ttft_p95: 5s, tpot_p95: 500ms}

deployments:
  plain:
    engine: transformers
    settings: {device: cpu, dtype: float32, threads: 1}
    price: {usd_per_hour: 0.10}  # An example: put in what your machine costs.
  batched:
    extends: plain
    settings: {continuous_batching: true, kv_cache_tokens: 16384, max_batched_tokens: 512}
