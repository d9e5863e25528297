"""`tune` against a full grid, on a server whose speed follows its flags in a known way."""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import yaml

import inferdyno

SERVER = Path(__file__).resolve().parent.parent / "tests/servers/paced.py"
SPACE = {
    "max_sequences": [2, 4, 8, 16],
    "max_batched_tokens": [128, 256, 512, 1024],
    "threads": [1, 2, 4, 8],
}
GRID = list(product(*SPACE.values()))
SEEDS = range(8)


def write_study(folder, name, **more):
    study = {
        "model": "model.gguf",
        "slo": {"tpot_p95": "11ms"},
        "workloads": {"chat": {"input_tokens": 32, "output_tokens": 12}},
        "loads": {"concurrency": [4, 16], "requests": [8, 32], "warmup": 0},
        "deployments": {
            "server": {
                "engine": "llama.cpp",
                "program": "./llama-server",
                "env": {"FAKE_ENGINE": json.dumps({"tunable": True})},
            }
        },
    }
    (folder / name).write_text(yaml.safe_dump(study | more))
    return folder / name


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    (folder / "model.gguf").touch()
    (folder / "llama-server").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{SERVER}" "$@"\n')
    (folder / "llama-server").chmod(0o755)
    grid = inferdyno.run(write_study(folder, "grid.yaml", matrix=SPACE), folder / "grid")
    settings = {each.name: each.spec.settings for each in grid.deployments}
    rates = {
        settings[each.deployment]: each.output_tokens_per_s.value
        for each in grid.recommendation.standings
    }
    best = max(rates.values())
    near = sum(rate >= 0.95 * best for rate in rates.values())
    print(f"Grid: {len(GRID)} launches; best {best:.0f} tokens/s; {near} within 5% of it")
    # The confirmation's two launches count too.
    tune = {"space": SPACE, "trials": len(GRID) // 4 - 2}
    for seed in SEEDS:
        study = write_study(folder, "tune.yaml", tune=tune, seed=seed)
        tuned = inferdyno.tune(study, folder / f"tune-{seed}")
        share = rates.get(tuned.settings, 0) / best
        print(f"Seed {seed}: {len(tuned.trials) + 2} launches; {share:.1%} of the grid's best")
