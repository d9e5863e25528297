# `inferdyno tune examples/tune-cpu.yaml` searches the built-in engine's usual settings, on a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct

workloads:
  chat: {input_tokens: 64, output_tokens: 16}
loads: {concurrency: 8, requests: 24, warmup: 2}
slo: {ttft_p95: 10s, tpot_p95: 300ms}

tune: {trials: 6}

deployments:
  small:
    engine: torch
    settings: {device: cpu, max_sequences: 2}
