# Compliance checks (4,000/10) and policy briefs (500/1,000), at 16 to 128 users.
workloads:
  classify:
    prompts: compliance
    input_tokens: 4000
    output_tokens: 10
    loads: &users {concurrency: [16, 32, 64, 128]}
  generate:
    prompts: policy-brief
    input_tokens: 500
    output_tokens: 1000
    loads: *users
