# Gemma 4 E2B in 4 bits on one Tesla T4: six engines, with and without a drafter.
# It has never been run on a GPU. Install each engine in the environment that is named for it, and
# put the three model files in models/. six-engines-cpu.yaml is the same at a CPU's size.
suite: engine-shootout
workloads:
  # The suite forces every length, which flatters a drafter and which LiteRT-LM cannot do.
  natural:
    prompts: chat
    distinct_prompts: 6
    max_output_tokens: 256
    loads: {concurrency: 1, requests: 6, repeats: 3}
    ranked: false
quality: {tasks: [gsm8k]}

deployments:
  vllm:
    engine: vllm
    environment: envs/vllm
    model: google/gemma-4-E2B-it-qat-w4a16-ct
    hardware: &t4 {accelerator: t4}
    settings: {dtype: float16, context: 4096, max_sequences: 64}  # A T4 has no bfloat16.
    matrix:
      drafter:
        plain:
        drafted:
          settings:
            speculation: {method: mtp, draft: google/gemma-4-E2B-it-qat-q4_0-unquantized-assistant, tokens: 2}
  sglang:
    extends: vllm
    engine: sglang
    environment: envs/sglang
  mistral.rs:
    extends: vllm
    engine: mistral.rs
    environment: envs/mistral.rs
    model: google/gemma-4-E2B-it-qat-q4_0-unquantized
    settings: {quantization: int4}
  llama.cpp:
    engine: llama.cpp
    environment: envs/llama.cpp
    model: models/gemma-4-E2B_q4_0-it.gguf
    hardware: *t4
    settings: {device: cuda, context: 4096, max_sequences: 64}
    matrix:
      drafter:
        plain:
        drafted: {settings: {speculation: {method: mtp, draft: models/gemma-4-E2B-assistant.gguf, tokens: 2}}}
  litert-lm:
    engine: litert-lm
    environment: envs/litert-lm
    model: models/gemma-4-E2B-it.litertlm
    hardware: *t4
    settings: {device: cuda, context: 4096}
    matrix:
      drafter:
        plain:
        drafted: {settings: {speculation: {method: mtp}}}
  pytorch:
    engine: torch  # It takes no drafter.
    model: google/gemma-4-E2B-it-qat-q4_0-unquantized
    hardware: *t4
    # Its 4-bit kernel needs a newer card, so these are the same weights in 16 bits.
    settings: {dtype: float16, context: 4096, max_sequences: 64, max_batched_tokens: 2048}
