# Gemma 4 12B on vLLM: three builds on H100s and an L40S. It has never been run on a GPU.
# On a machine with one kind of card, take the other's lines out.
model: google/gemma-4-12B-it
suite: latency-ladder
slo: {ttft_p95: 2s, tpot_p95: 30ms}
quality: {tasks: [gsm8k, extraction], max_drop: 0.02}

deployments:
  vllm:
    engine: vllm
    environment: envs/vllm
    settings: {dtype: bfloat16, context: 65536, memory_share: 0.9, max_sequences: 256}
    matrix:
      gpu:
        h100: {hardware: {instance: aws/p5.48xlarge}}
        h100x4: {hardware: {instance: aws/p5.48xlarge, accelerators: 4}}
        l40s: {hardware: {instance: aws/g6e.2xlarge}}
      build:
        base:
        opt: {settings: {kv_cache: fp8, speculation: {ngram: 5}}}
        qat: {model: google/gemma-4-12B-it-qat-w4a16-ct, settings: {kv_cache: fp8}}
      exclude:
        - {gpu: h100, build: qat}
        - {gpu: h100x4, build: [opt, qat]}
