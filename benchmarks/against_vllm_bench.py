"""One real server, measured in turns by inferdyno and by `vllm bench serve`.

python benchmarks/against_vllm_bench.py URL MODEL VLLM_PROGRAM
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import inferdyno

url, model, program = sys.argv[1:]
PROMPT, ANSWER, ROUNDS = 64, 16, 5
LOADS = {1: 6, 4: 24}


def ours(users, requests, seed, folder):
    (cell,) = inferdyno.bench(
        url, api="completions", tokenizer=model, input_tokens=PROMPT, output_tokens=ANSWER,
        concurrency=users, requests=requests, warmup=1, seed=seed, out=folder / "run",
    ).cells  # fmt: skip
    means = (cell.ttft_ms.mean, cell.tpot_ms.mean, cell.e2e_ms.mean)
    return cell.input_tokens / requests, *means, cell.output_tokens_per_s


def theirs(users, requests, seed, folder):
    options = {
        "base-url": url, "model": model, "dataset-name": "random", "random-input-len": PROMPT,
        "random-output-len": ANSWER, "max-concurrency": users, "num-prompts": requests,
        "num-warmups": 1, "seed": seed, "temperature": 0, "percentile-metrics": "ttft,tpot,e2el",
        "result-dir": folder, "result-filename": "result.json",
    }  # fmt: skip
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [program, "bench", "serve", "--ignore-eos", "--save-result", *flags]
    subprocess.run(command, check=True, capture_output=True)
    result = json.loads((folder / "result.json").read_text())
    means = (result[f"mean_{name}_ms"] for name in ("ttft", "tpot", "e2el"))
    return result["total_input_tokens"] / requests, *means, result["output_throughput"]


print("Prompt tokens, mean TTFT, TPOT and E2E in ms, and tokens/s: the median round, and the range")
for users, requests in LOADS.items():
    rounds = {ours: [], theirs: []}
    for seed in range(ROUNDS):
        for measure, figures in rounds.items():
            with tempfile.TemporaryDirectory() as folder:
                figures.append(measure(users, requests, seed, Path(folder)))
    for measure, figures in rounds.items():
        columns = zip(*figures, strict=True)
        cells = (f"{median(own):.1f} ({min(own):.1f}-{max(own):.1f})" for own in columns)
        print(f"c={users}", measure.__name__, *cells, sep=" | ", flush=True)
