# One model in Docker on rented machines. It has been validated, and never run.
# On each machine, keep its own deployment and run this. Then give `report` all the folders.
# The report prices a 4090's measurement on the other providers too. Bring the prices up to date first.
model: mistralai/Mistral-7B-Instruct-v0.3
suite: short-chat
slo: {ttft_p95: 500ms, tpot_p95: 40ms}
target: docker

deployments:
  lambda-h100:
    engine: vllm
    hardware: {instance: lambda/h100}
    settings: {dtype: float16, context: 4096}
  runpod-h100: {extends: lambda-h100, hardware: {instance: runpod/h100}}
  vast-4090: {extends: lambda-h100, hardware: {instance: vast.ai/rtx-4090}}
  vultr-4090: {extends: lambda-h100, hardware: {instance: vultr/rtx-4090}}
