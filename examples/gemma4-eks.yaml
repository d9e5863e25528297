# The six deployments of the Gemma 4 12B benchmark in awslabs/data-on-eks, on Ray Serve.
# It needs KubeRay, Karpenter and a Secret named hf-token. It has been validated, and never run.
model: google/gemma-4-12B-it
suite: latency-ladder
slo: {ttft_p95: 8s, tpot_p95: 30ms}
quality: {baseline: h100-base, tasks: [gsm8k, extraction], max_drop: 0.02}

target:
  kind: rayservice
  context: eks-bench
  namespace: bench
  secrets: {HF_TOKEN: hf-token}

deployments:
  h100-base:
    engine: vllm
    hardware: {instance: aws/p5.48xlarge, accelerators: 1}
    settings: {dtype: bfloat16, context: 65536, memory_share: 0.9, max_sequences: 256}
  h100-opt:
    extends: h100-base
    settings: {kv_cache: fp8, speculation: {ngram: 5}}
    args: [--no-async-scheduling]
  h100-tp4:
    extends: h100-base
    hardware: {accelerators: 4}
  l40s-base:
    extends: h100-base
    hardware: {instance: aws/g6e.2xlarge}
  l40s-opt:
    extends: h100-opt
    hardware: {instance: aws/g6e.2xlarge}
  l40s-qat:
    extends: l40s-base
    model: google/gemma-4-12B-it-qat-w4a16-ct
    settings: {kv_cache: fp8}
