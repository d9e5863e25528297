# 100 varied questions of about 50 tokens, with answers of 150, five times over.
workloads:
  chat:
    prompts: chat
    distinct_prompts: 100
    output_tokens: 150
    loads: {concurrency: 1, requests: 100, repeats: 5}
