# Gemma 3 12B and 27B on a 2x2 slice of TPU v6e: classification against generation.
# It needs GKE and a Secret named hf-token. It has been validated, and never run.
suite: classify-generate
baseline: 12b@16
quality: {tasks: [classification]}

target:
  kind: kubernetes
  context: gke-bench
  namespace: bench
  secrets: {HF_TOKEN: hf-token}

deployments:
  12b:
    engine: vllm
    model: google/gemma-3-12b-it
    hardware: {accelerator: tpu-v6e, accelerators: 4}
    settings: {context: 128000, max_batched_tokens: 8192, max_sequences: 512, bucket_padding: 256}
    start_timeout: 1h  # It compiles each bucket.
  27b:
    extends: 12b
    model: google/gemma-3-27b-it
