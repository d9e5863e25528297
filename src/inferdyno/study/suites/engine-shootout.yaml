# Single-request speed, then 512/128 and 128/512 tokens at up to 64 requests.
workloads:
  single:
    prompts: chat
    distinct_prompts: 6
    output_tokens: 256
    loads: {concurrency: 1, requests: 6, repeats: 3}
    ranked: false
  long-in:
    input_tokens: 512
    output_tokens: 128
    loads: &doubling {concurrency: [1, 2, 4, 8, 16, 32, 64]}
  long-out:
    input_tokens: 128
    output_tokens: 512
    loads: *doubling
