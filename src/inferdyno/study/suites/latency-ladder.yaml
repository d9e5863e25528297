# Cold and warm latency, decode, prefill, and concurrency 1 to 16, over six customer-memory prompts.
# The protocol and the sizes are those of the Gemma 4 12B benchmark in awslabs/data-on-eks.
workloads:
  T03:  # Cold latency, at a natural stop.
    groups: &six
      short: {prompts: profile, input_tokens: 2298}
      short-sources: {prompts: profile-sources, input_tokens: 2305}
      long: {prompts: profile, input_tokens: 20545}
      long-sources: {prompts: profile-sources, input_tokens: 20553}
      deduplicate: {prompts: deduplicate, input_tokens: 31411}
      summary: {prompts: event-summary, input_tokens: 29469}
    distinct_prompts: 1
    max_output_tokens: 512
    loads: {concurrency: 1, requests: 10}
    ranked: false
  T04:  # Warm latency.
    groups: *six
    distinct_prompts: 1
    max_output_tokens: 512
    cache: warm
    loads: &alone {concurrency: 1, requests: 10, warmup: 0}
    ranked: false
  T05:  # Decode.
    groups: *six
    distinct_prompts: 1
    output_tokens: 512
    loads: *alone
    ranked: false
  T06:  # Prefill.
    groups: *six
    distinct_prompts: 1
    output_tokens: 1
    loads: *alone
    ranked: false
  T07-T10:
    groups: *six
    distinct_prompts: 1
    output_tokens: 512
    loads: {concurrency: [1, 4, 8, 16], requests: [6, 12, 16, 32], warmup: 0}
