"""What a precision target saves on latency-ladder, and whether its intervals hold the truth.

Each trial is a whole run over HTTP. The truth is the fixed protocol on the same server with
its noise turned off, so that it includes the same small costs of sockets and timers.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from random import Random
from statistics import fmean, median

from msgspec.structs import replace
from noisy_server import NoisyServer

import inferdyno

SCALE = 1 / 16
FIGURES = ("ttft_ms", "tpot_ms", "output_tokens_per_s")
NOISELESS_RUNS, FIXED_RUNS = 8, 3


def trial(seed, precision, noise, speed, tests):
    server = NoisyServer(seed, SCALE, speed, noise)
    deployments = {"noisy": inferdyno.Deployment(url=server.start(), model="m")}
    study = inferdyno.Study(
        suite="latency-ladder", scale=SCALE, precision=precision, deployments=deployments
    )
    study = inferdyno.load_study(study)
    workloads = {name: study.workloads[name] for name in tests or study.workloads}
    with tempfile.TemporaryDirectory() as out:
        report = inferdyno.run(replace(study, workloads=workloads), out)
    pooled = {
        (curve.workload, point.load.label, figure): getattr(point, figure)
        for curve in report.curves
        for point in curve.points
        for figure in FIGURES
    }
    apart = {
        (c.cell.label, figure): c.intervals.get(figure) for c in report.cells for figure in FIGURES
    }
    return server.busy_s * speed, pooled, apart


def coverage(trials, truths):
    """For each figure, the share of trials whose interval held the truth, and its usual margin."""
    found = {}
    for key in (key for key, estimate in truths[0].items() if estimate):
        truth, estimates = fmean(each[key].value for each in truths), [each[key] for each in trials]
        held = fmean(e.interval[0] <= truth <= e.interval[1] for e in estimates)
        found[key] = held, median(e.interval[1] / e.value - 1 for e in estimates)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--at-once", type=int, default=6, help="trials mostly sleep")
    parser.add_argument("--speed", type=float, default=16, help="of simulated time")
    parser.add_argument("--tests", nargs="*", help="only these workloads of the suite")
    arguments = parser.parse_args()
    plans = [(n, None, 0.0) for n in range(NOISELESS_RUNS)]
    plans += [(n, None, 1.0) for n in range(FIXED_RUNS)]
    plans += [(100 + n, 0.03, 1.0) for n in range(arguments.trials)]
    with ProcessPoolExecutor(arguments.at_once, max_tasks_per_child=1) as pool:
        # Shuffled, so that the truth is taken under the same load on this machine as the trials.
        running = {
            plan: pool.submit(trial, *plan, arguments.speed, arguments.tests)
            for plan in Random(0).sample(plans, len(plans))
        }
        busy, pooled, apart = zip(*(running[plan].result() for plan in plans), strict=True)
    first = NOISELESS_RUNS + FIXED_RUNS
    fixed_s, shares = fmean(busy[NOISELESS_RUNS:first]), sorted(busy[first:])
    print(f"Fixed protocol: {fixed_s / 60:.1f} minutes of simulated server time")
    print(
        f"At ±3%: median {median(shares) / fixed_s:.1%} of that, worst {shares[-1] / fixed_s:.1%}\n"
    )
    tests = coverage(pooled[first:], pooled[:NOISELESS_RUNS])
    print("| Test | TTFT | TPOT | Throughput |\n|---|---|---|---|")
    for test in dict.fromkeys(key[:2] for key in tests):
        found = [tests.get((*test, figure)) for figure in FIGURES]
        print(
            f"| {' '.join(test)} |",
            " | ".join(f"{f[0]:.0%}, ±{f[1]:.1%}" if f else "" for f in found),
            "|",
        )
    cells = coverage(apart[first:], apart[:NOISELESS_RUNS])
    for name, found in (("tests", tests), ("single prompt groups", cells)):
        held = [share for share, _ in found.values()]
        print(f"\nOf {name}: {fmean(held):.1%} held the truth; worst figure {min(held):.0%}")


if __name__ == "__main__":
    main()
