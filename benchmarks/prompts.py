"""How long a prompt takes to build, and what a large prompt file costs."""

import json
import tempfile
import time
from pathlib import Path
from statistics import median

from clients import bench, metronome

from inferdyno.spec import Shape
from inferdyno.workloads.draft import Ruler
from inferdyno.workloads.generators import GENERATORS
from inferdyno.workloads.series import Series
from inferdyno.workloads.synthetic import random_words

# Characters a token that err on the long side for English.
TEXT, WORDS = Ruler(0, 1 / 4.5), Ruler(0, 1)


def building():
    print("| 32,000-token prompt | Median / worst of 30, ms |\n|---|---|")
    for name in [None, *(name for name, each in GENERATORS.items() if each.usual_tokens)]:
        shape = Shape(prompts=name, input_tokens=32_000)
        prompt_at, times_ms = Series(shape=shape, rulers=(TEXT if name else WORDS,)).open(), []
        for index in range(30):
            began = time.perf_counter()
            prompt_at(index)
            times_ms.append((time.perf_counter() - began) * 1e3)
        print(f"| {name or 'synthetic'} | {median(times_ms):.1f} / {max(times_ms):.1f} |")


def large_file():
    print("\n| Prompt file | Peak memory, MB | Before the first request, s |\n|---|---|---|")
    for rows in (5000, 50_000):
        with metronome(1, 1) as url, tempfile.TemporaryDirectory() as name:
            path = Path(name, "prompts.jsonl")
            with path.open("w") as file:
                for row in range(rows):
                    print(json.dumps({"prompt": random_words(str(row), 3700)}), file=file)
            options = [
                "--prompts",
                path,
                "--concurrency",
                8,
                "--requests",
                rows,
                "--output-tokens",
                4,
            ]
            cell, usage = bench(url, Path(name), *options, watch_memory=True)
            assert cell["requests"]["ok"] == rows
            size_mb, before_s = path.stat().st_size / 1e6, usage.wall_s - cell["seconds"]
            print(f"| {size_mb:,.0f} MB | {usage.peak_mb:.0f} | {before_s:.1f} |")


if __name__ == "__main__":
    building()
    large_file()
