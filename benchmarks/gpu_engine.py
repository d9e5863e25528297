"""The built-in engine on one GPU: three tests of `latency-ladder`, on random weights.

Run it again on the same folder to resume. With `--scale 0.01` and a small config it runs on a CPU.
"""

import argparse
from statistics import fmean

from msgspec.structs import replace

import inferdyno
from inferdyno import Deployment, Settings, Study, Sweep
from inferdyno.cli.progress import progress_display

BF16 = Settings(dtype="bfloat16", random_weights=True, context=65_536, max_sequences=64)
BUILDS = {"bf16": BF16, "fp8": replace(BF16, quantization="fp8", kv_cache="fp8")}


def loads(waves):
    """The engine warms itself up before it listens."""
    return {
        "T05": Sweep(concurrency=(1,), requests=(2,), warmup=0),
        "T06": Sweep(concurrency=(1,), requests=(3,), warmup=0),
        "T07-T10": Sweep(concurrency=(16,), requests=(16 * waves,), warmup=0),
    }


def mean_over_groups(cells, workload, figure):
    own = [cell for cell in cells if cell.cell.workload == workload]
    return f"{fmean(map(figure, own)):,.1f}" if own and all(c.eligible for c in own) else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/gemma-4-12B-it", help="or its config.json")
    parser.add_argument("--out", default="inferdyno-runs/gpu-engine")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--waves", type=int, default=2, help="of 16 requests, for each prompt")
    options = parser.parse_args()
    deployments = {name: Deployment(settings=settings) for name, settings in BUILDS.items()}
    study = inferdyno.load_study(
        Study(
            model=options.model,
            suite="latency-ladder",
            scale=options.scale,
            deployments=deployments,
        )
    )
    workloads = {
        name: replace(study.workloads[name], loads=(load,))
        for name, load in loads(options.waves).items()
    }
    with progress_display() as on_progress:
        report = inferdyno.run(
            replace(study, workloads=workloads), options.out, on_progress=on_progress
        )

    print("| Tokens/s | Ran on | Decode, c=1 | Prefill | Concurrency 16 |\n|---|---|---|---|---|")
    for deployment in report.deployments:
        cells = [cell for cell in report.cells if cell.deployment == deployment.name]
        launch = deployment.launches[-1]
        figures = (
            launch.gpus[0].name if launch.gpus else launch.host.cpu,
            mean_over_groups(cells, "T05", lambda cell: cell.decode_tokens_per_s.p50),
            mean_over_groups(cells, "T06", lambda cell: cell.prefill_tokens_per_s.p50),
            mean_over_groups(cells, "T07-T10", lambda cell: cell.output_tokens_per_s),
        )
        print(f"| {deployment.name} | {' | '.join(figures)} |", deployment.error or "")
    raise SystemExit(not report.ok)


if __name__ == "__main__":
    main()
