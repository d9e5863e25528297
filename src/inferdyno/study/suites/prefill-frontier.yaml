# Prefill alone: 4,096 tokens in and 1 out, at concurrency 1 to 64.
workloads:
  prefill:
    input_tokens: 4096
    output_tokens: 1
    loads: {concurrency: [1, 2, 4, 8, 16, 32, 64]}
