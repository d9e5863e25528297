"""Each command and its Python function, on a usual input and on ten times that.

Name commands as arguments to time only those.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path

import yaml

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from made_up import deployment, write_run
from servers.answering import AnsweringServer

import inferdyno

ENGINE = Path(__file__).resolve().parents[1] / "tests/servers/paced.py"
NUMBERS = count()
FUNCTIONS = {"import": "import_runs", "eval": "evaluate", "catalog": "price_list"}


def launched_study(path, workloads, **more):
    """Its engine answers at once, so what is left is its start and our own work."""
    Path("model.gguf").touch()
    Path("llama-server").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ENGINE}" "$@"\n')
    Path("llama-server").chmod(0o755)
    engine = {
        "engine": "llama.cpp", "program": "../llama-server", "model": "../model.gguf",
        "env": {"FAKE_ENGINE": json.dumps({"ttft_s": 0, "gap_s": 0})},
    }  # fmt: skip
    study = {
        "workloads": {
            f"w{n}": {"input_tokens": 32 + n, "output_tokens": 4} for n in range(workloads)
        },
        "loads": {"concurrency": [1, 2, 4, 8], "requests": 16, "warmup": 0},
        "deployments": {"server": engine},
    }
    path.write_text(yaml.safe_dump(study | more))
    return [str(path)]


def jobs(size, url):
    """For each command: what it works on, its arguments, and the function's other arguments."""
    rng, at = random.Random(size), Path(str(size))
    ladder = {users: 60 * users for users in (1, 4, 16, 64)}
    entrants = {
        f"d{n}": deployment(ladder, 1 + n, noise=0.2, tokens=96, waves=10) for n in range(5 * size)
    }
    write_run(at / "run", entrants, {"ttft_p95": 2.0})
    rows = [
        f"d{n // 5},512,128,{2 ** (n % 5)},{rng.uniform(50, 900):.1f}" for n in range(100 * size)
    ]
    heading = "deployment,input_tokens,output_tokens,concurrency,output_tokens_per_s"
    (at / "table.csv").write_text("\n".join([heading, *rows]))
    items = [f"Repeat {n},{n if n % 7 else 0}" for n in range(1, 500 * size + 1)]
    (at / "items.csv").write_text("\n".join(["prompt,answer", *items]))
    prices = [f"own/{n},{1 + n / 100},l40s,{2 ** (n % 4)}" for n in range(100 * size)]
    (at / "prices.csv").write_text("\n".join(["instance,usd_per_hour,gpu,gpus", *prices]))
    study = {
        "model": "org/model", "suite": "latency-ladder",
        "target": {"kind": "kubernetes", "context": "none"},
        "matrix": {"max_sequences": list(range(1, 6 * size + 1))},
        "deployments": {"l40s": {"engine": "vllm", "hardware": {"instance": "aws/g6e.2xlarge"}}},
    }  # fmt: skip
    (at / "study.yaml").write_text(yaml.safe_dump(study))
    config = {
        "model_type": "llama", "hidden_size": 2048, "intermediate_size": 5632, "vocab_size": 32000,
        "num_hidden_layers": 24 * size, "num_attention_heads": 32, "num_key_value_heads": 4,
    }  # fmt: skip
    (at / "config.json").write_text(json.dumps(config))
    task = {"task": "exact", "data": f"{at}/items.csv"}
    inferdyno.evaluate(url, out=at / "answers", **task)
    run, stored = f"{at}/run", f"{5 * size} deployments of 850 requests"
    plan = {"model": f"{at}/config.json", "prices": f"{at}/prices.csv", "slo": "tpot_p95=50ms"}
    load = {"concurrency": 8, "requests": 300 * size, "max_output_tokens": 8, "out": True}
    wide = launched_study(at / "wide.yaml", 2, matrix={"threads": list(range(1, 5 * size + 1))})
    long = launched_study(at / "long.yaml", 5 * size)
    space = {"threads": list(range(1, 11)), "max_sequences": list(range(8, 8 + 10 * size))}
    tuned = launched_study(at / "tune.yaml", 1, tune={"space": space, "trials": 16 * size})
    return {
        "run": (f"{5 * size} deployments of 8 cells", wide, {"out": True}),
        "run, long": (f"1 deployment of {20 * size} cells", long, {"out": True}),
        "tune": (f"{16 * size} trials of {100 * size} choices", tuned, {"out": True}),
        "report": (stored, [run], {}),
        "compare": (stored, [run, run], {}),
        "verify": (stored, [run], {}),
        "autoscale": (stored, [run, "d0"], {}),
        "import": (f"{len(rows)} rows", [f"{at}/table.csv"], {"out": True}),
        "bench": (f"{300 * size} requests", [url], load),
        "eval": (f"{len(items)} items", [url], task | {"out": True}),
        "score": (f"{len(items)} items", [f"{at}/answers"], {}),
        "answers": (f"{len(items)} items", [f"{at}/answers"], {}),
        "render": (f"{6 * size} deployments", [f"{at}/study.yaml"], {}),
        "plan": (f"{24 * size} layers, {len(prices)} prices", [], plan),
    }


def fresh(options):
    return {name: f"out-{next(NUMBERS)}" if name == "out" else v for name, v in options.items()}


def as_a_command(name, arguments, options):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in fresh(options).items()]
    # Through a small parent, since a child inherits the peak memory of its own.
    measure = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "status = subprocess.run(sys.argv[1:], capture_output=True).returncode; assert status < 2;"
        "print(time.perf_counter() - began, resource.getrusage(-1).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-m", "inferdyno", name, *arguments, *flags]
    return map(float, subprocess.check_output([sys.executable, "-c", measure, *command]).split())


def as_a_function(name, arguments, options):
    options = fresh(options) | ({"slo": {"tpot_p95": "50ms"}} if "slo" in options else {})
    function, began = getattr(inferdyno, FUNCTIONS.get(name, name)), time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    server = AnsweringServer(lambda prompt: prompt.split()[-1])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for size in (1, 10):
        for label, (what, *call) in jobs(size, server.url).items():
            name = label.partition(",")[0]
            if sys.argv[1:] and name not in sys.argv[1:]:
                continue
            (seconds, peak_mb), own = as_a_command(name, *call), as_a_function(name, *call)
            print(f"{label:10}{what:34}{seconds:6.2f} s {peak_mb:5.0f} MB; in Python {own:5.2f} s")
