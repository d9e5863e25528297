"""Does reading a server's metrics through a cell change its figures? sampling.py URL [TOKENS]"""

import sys
import tempfile
from statistics import median

import inferdyno

ROUNDS = 7
PERIODS = {"never": "1h", "by default": None}


def main(url, tokens=64):
    cells = {name: [] for name in PERIODS}
    for _ in range(ROUNDS):
        for name, period in PERIODS.items():
            with tempfile.TemporaryDirectory() as folder:
                load = {
                    "concurrency": 1,
                    "duration": 8,
                    "output_tokens": tokens,
                    "input_tokens": 64,
                }
                cells[name] += inferdyno.bench(url, sample_every=period, out=folder, **load).cells
    print("| Read | TTFT p50, ms | TPOT p50, ms | ITL p99, ms |\n|---|---|---|---|")
    for name, own in cells.items():
        assert all(bool(cell.server.running) == (name != "never") for cell in own)
        columns = zip(*((c.ttft_ms.p50, c.tpot_ms.p50, c.itl_ms.p99) for c in own), strict=True)
        figures = (f"{median(each):.3g} ({min(each):.3g} to {max(each):.3g})" for each in columns)
        print(f"| {name} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
