"""How true and how cheap the load generator is. Prints the tables of docs/performance.md.

Needs Linux, two idle cores and a C compiler. `make benchmark` installs the peers and runs it.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from clients import SERVER_CORE, aiperf, bench, inferdyno, measure, metronome, vllm_rs

from inferdyno.metrics.columns import to_columns
from inferdyno.store.files import read_samples
from inferdyno.store.manifest import read_manifest

TTFT_MS, GAP_MS, TOKENS, WAVES = 100, 10, 256, 3


def streams(arguments):
    with metronome(TTFT_MS, GAP_MS) as url:
        smallest = {
            client: [measure(client, url, arguments.peers, 1, 2, 2).usage for _ in range(3)]
            for client in (inferdyno, vllm_rs, aiperf)
        }
        for count in (256, 1024, 2048):
            runs = {client: [] for client in smallest if client != aiperf or count == 1024}
            for turn in range(arguments.rounds):
                # Taking turns to go first keeps a drifting machine from favouring either.
                for client in list(runs)[:: -1 if turn % 2 else 1]:
                    if client != aiperf or turn < 3:
                        outcome = measure(
                            client, url, arguments.peers, count, WAVES * count, TOKENS
                        )
                        runs[client].append(outcome)
            print_streams(count, runs, smallest)


def print_streams(count, runs, smallest):
    ideal = count * TOKENS / (TTFT_MS + (TOKENS - 1) * GAP_MS) * 1e3
    tokens = WAVES * count * TOKENS
    print(f"\n{count:,} streams; the ideal is {ideal:,.0f} tokens/s\n")
    print(
        "| Client | Runs | TTFT error, mean / p99 (worst p99), ms | TPOT error | Load drawn |",
        end="",
    )
    print(" CPU a token, µs: whole / less start-up | Smallest run |\n" + "|---" * 7 + "|")
    for client, outcomes in runs.items():
        drawn = median(each.truth["output_tokens_per_s"] for each in outcomes)
        cpu_s = median(each.usage.cpu_s for each in outcomes)
        start_s = median(usage.cpu_s for usage in smallest[client])
        p99s = [abs(each.ttft_error_ms("p99")) for each in outcomes]
        print(
            f"| {client.__name__.replace('_', '-')} | {len(outcomes)} "
            f"| {median(abs(each.ttft_error_ms('mean')) for each in outcomes):,.2f} "
            f"/ {median(p99s):,.2f} ({max(p99s):,.2f}) "
            f"| {median(abs(each.tpot_error(WAVES * count)) for each in outcomes):.4%} "
            f"| {drawn:,.0f} ({drawn / ideal:.1%}) "
            f"| {cpu_s / tokens * 1e6:.1f} / {(cpu_s - start_s) / tokens * 1e6:.1f} "
            f"| {median(usage.wall_s for usage in smallest[client]):.2f} s |"
        )
    pairs = [
        ours.truth["output_tokens_per_s"] / theirs.truth["output_tokens_per_s"]
        for ours, theirs in zip(runs[inferdyno], runs[vllm_rs], strict=True)
    ]
    print(f"\nLoad over vllm-rs's, by pairs: median {median(pairs):.3f}, ", end="")
    print(f"from {min(pairs):.3f} to {max(pairs):.3f}", flush=True)


def poisson(arguments):
    print("\n| Poisson, 2,000/s of 4 tokens, 20 s | Rate | Lateness p50 / p99, ms | CPU |")
    print("|---" * 4 + "|")
    with metronome(TTFT_MS, GAP_MS) as url:
        for seed in range(3):
            cell, _, _ = bench_with_samples(
                url, "--rate", 2000, "--duration", 20, "--output-tokens", 4, "--seed", seed
            )
            late = cell["lateness_ms"]
            print(
                f"| seed {seed} | {cell['achieved']['rate']:,.1f} "
                f"| {late['p50']:.2f} / {late['p99']:.2f} | {cell['client']['cpu_share']:.0%} |"
            )


def million(arguments):
    with metronome(1, 1) as url:
        options = ["--concurrency", 64, "--requests", 1_000_000, "--output-tokens", 4]
        cell, usage, samples = bench_with_samples(url, *options, watch_memory=True)
    tenths_s = np.diff(np.quantile(samples.ended_us, np.linspace(0, 1, 11))) / 1e6
    print(f"\nA million requests: {cell['requests']}, peak memory {usage.peak_mb:.0f} MB, ", end="")
    print(f"{usage.wall_s:.0f} s in all, {cell['seconds']:.0f} s under load")
    print("Requests/s in each tenth:", ", ".join(f"{100_000 / each:,.0f}" for each in tenths_s))


def long_prompts(arguments):
    print("\n| 256 streams | Built late | Refill delay p50 / p99, ms | Load drawn |")
    print("|---" * 4 + "|")
    with metronome(TTFT_MS, GAP_MS) as url:
        # The metronome counts four bytes a token, so 44,000 of its tokens are over 30,000 words.
        for label, tokens in (("128 tokens", 128), ("30,000 tokens", 44_000)):
            options = ["--concurrency", 256, "--requests", 1536, "--output-tokens", TOKENS]
            cell, _, samples = bench_with_samples(url, *options, "--input-tokens", tokens)
            delays_ms = (np.sort(samples.sent_us)[256:] - np.sort(samples.ended_us)[:-256]) / 1e3
            ideal = 256 * TOKENS / (TTFT_MS + (TOKENS - 1) * GAP_MS) * 1e3
            print(
                f"| {label} | {cell['client']['built_late']} "
                f"| {np.median(delays_ms):.2f} / {np.quantile(delays_ms, 0.99):.2f} "
                f"| {cell['output_tokens_per_s'] / ideal:.1%} |"
            )


def natural_stop(arguments):
    print("\n| Natural stop | CPU | ITL p99, ms | Eligible |\n" + "|---" * 4 + "|")
    with metronome(TTFT_MS, GAP_MS) as url:
        for count in (256, 512, 768, 1024):
            options = ["--concurrency", count, "--requests", WAVES * count]
            cell, _, _ = bench_with_samples(url, *options, "--max-output-tokens", TOKENS)
            print(
                f"| {count:,} streams | {cell['client']['cpu_share']:.0%} "
                f"| {cell['itl_ms']['p99']:.1f} | {'yes' if cell['eligible'] else 'no'} |"
            )


def bench_with_samples(url, *options, watch_memory=False):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cell, usage = bench(url, folder, *options, watch_memory=watch_memory)
        [record] = read_manifest(folder / "run/manifest.json").deployments["endpoint"].cells
        return cell, usage, to_columns(read_samples(folder / "run", record.samples))


PARTS = {part.__name__: part for part in (streams, natural_stop, poisson, long_prompts, million)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--peers", type=Path, default=Path(".tools/peers"))
    parser.add_argument("--rounds", type=int, default=9)
    parsed = parser.parse_args()
    os.sched_setaffinity(0, {int(SERVER_CORE)})
    for name in parsed.parts or PARTS:
        PARTS[name](parsed)
