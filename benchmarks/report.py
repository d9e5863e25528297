"""How long `inferdyno report -o page.html` takes as a whole command, and Chromium to open it.

With other targets than a run's own, every figure is made again from the samples.
Arguments choose the cases whose names hold them, as in `report.py "3 cells" 128-token`.
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import open_browser
from made_up import deployment, write_run

TRIALS = 3


def many_runs(folder, runs, levels, requests):
    rng = random.Random(0)
    for number in range(runs):
        spec = {
            "model": f"org/model-{number % 10}",
            "hardware": {"accelerator": rng.choice(["h100-sxm", "l40s", "rtx-5090"])},
            "settings": {"max_sequences": rng.choice([16, 64, 256])},
        }
        ttft_ms = {slots: rng.uniform(50, 99) * slots for slots in rng.sample([1, 2, 4, 8], levels)}
        waves = requests * len(ttft_ms) // sum(ttft_ms)
        own = deployment(ttft_ms, 3, spec=spec, noise=0.2, tokens=128, waves=waves, watched=True)
        write_run(folder / f"run-{number}", {"vllm": own})


def many_samples(folder, tokens, cells, repeats=1):
    slots = [100 * (place + 1) for place in range(cells)]
    waves = -(-1_000_000 // (sum(slots) * repeats))
    timing = {"noise": 0.2, "tokens": tokens, "waves": waves, "repeats": repeats}
    write_run(folder, {"vllm": deployment(dict.fromkeys(slots, 80), 3, **timing)})


CASES = {
    "1,000 runs of 1 cell, 64 requests each": lambda folder: many_runs(folder, 1000, 1, 64),
    "1,000 runs of 3 cells, 64 requests each": lambda folder: many_runs(folder, 1000, 3, 64),
    "a million 16-token requests in 1 cell": lambda folder: many_samples(folder, 16, 1),
    "a million 16-token requests in 4 cells": lambda folder: many_samples(folder, 16, 4),
    "a million 128-token requests in 4 cells": lambda folder: many_samples(folder, 128, 4),
    "a million 128-token requests in 3 repeats": lambda folder: many_samples(folder, 128, 1, 3),
}


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure(name, write, scratch, browser):
    runs, page = scratch / "runs", scratch / "page.html"
    write(runs)
    command = [sys.executable, "-m", "inferdyno", "report", runs, "-o", page]

    def build(*options):
        run = partial(subprocess.run, [*command, *options], check=True, capture_output=True)
        return median(seconds(run) for _ in range(TRIALS))

    from_samples, building = build("--slo", "ttft_p95=1s"), build()

    def show():
        tab = browser.new_page()
        tab.goto(page.as_uri())
        tab.screenshot()
        tab.close()

    opening = median(seconds(show) for _ in range(TRIALS))
    stored = sum(each.stat().st_size for each in runs.rglob("*")) / 1e6
    print(
        f"{name} ({stored:,.0f} MB): builds in {building:.1f} s"
        f" ({from_samples:.1f} s with other targets),"
        f" {page.stat().st_size / 1e6:.2f} MB, opens in {opening:.1f} s",
        flush=True,
    )
    shutil.rmtree(runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, open_browser() as browser:
        for name, write in CASES.items():
            if any(words in name for words in sys.argv[1:] or [""]):
                measure(name, write, Path(scratch), browser)
