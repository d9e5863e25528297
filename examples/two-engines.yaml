# transformers against llama.cpp, on a CPU. It needs llama-server on PATH, and the model as GGUF:
#   pip install gguf && python examples/to_gguf.py examples/smollm2-q8_0.gguf
workloads:
  chat: {input_tokens: 320, output_tokens: 32, cache: [cold, warm]}
loads: {concurrency: [1, 4], requests: [5, 12]}
slo: {ttft_p95: 5s, tpot_p95: 200ms}

deployments:
  transformers:
    engine: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    settings:
      {device: cpu, dtype: float32, threads: 1, continuous_batching: true, kv_cache_tokens: 16384}
  llama.cpp:
    engine: llama.cpp
    model: smollm2-q8_0.gguf
    settings: {threads: 1, context: 1024, max_sequences: 4}
