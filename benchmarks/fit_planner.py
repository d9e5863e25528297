"""Fit the planner's constants, and measure its error on what each fit has not seen.

    python benchmarks/fit_planner.py DATA [--write]

DATA holds measured/aiconfigurator_vllm.csv, measured/argonne_vllm.csv and model-configs/.
"""

import argparse
import csv
import math
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median, quantiles

import msgspec
from msgspec.structs import replace

from inferdyno.catalog.accelerators import accelerators
from inferdyno.planner.architecture import architecture_of
from inferdyno.planner.configs import find_config
from inferdyno.planner.constants import FILE, Constants, Fit
from inferdyno.planner.fitting import Observation, fit
from inferdyno.planner.setup import Setup, Traffic

PUBLISHED = Path(__file__).parent.parent / "examples" / "published"
CONFIGS = {
    "Qwen3-32B": "Qwen--Qwen3-32B", "Qwen3-235B-A22B-FP8": "Qwen--Qwen3-235B-A22B-FP8",
    "Llama-3.1-8B-Instruct-FP8": "meta-llama--Meta-Llama-3.1-8B",
    "Llama-3.1-70B": "meta-llama--Meta-Llama-3.1-70B", "gpt-oss-120b": "openai--gpt-oss-120b",
    "gemma-4-12B": "gemma-4-12B-it", "Mistral-7B-v0.1": "Mistral-7B-v0.1",
    "Meta-Llama-3-8B": "meta-llama--Meta-Llama-3.1-8B", "Llama-2-70b-hf": "Llama-2-70b-hf",
}  # fmt: skip
# The published Gemma 4 deployments without speculation, which is not modelled.
GEMMA = {
    "h100-base": ("h100-sxm", 1, "bf16", "bf16"), "h100-tp4": ("h100-sxm", 4, "bf16", "bf16"),
    "l40s-base": ("l40s", 1, "bf16", "bf16"), "l40s-qat": ("l40s", 1, "w4a16", "fp8"),
}  # fmt: skip
SIX_PROMPTS = (2298, 2305, 20545, 20553, 31411, 29469)
ARGONNE = {
    "Nvidia H100 GPU": "h100-sxm",
    "Nvidia A100 GPU": "a100-40gb-sxm",
    "AMD MI300X GPU": "mi300x",
}
PRIOR_DOUBT = 0.3
ROWS_A_PAIR = 30
OF_EXPERTS = ("expert_bandwidth", "expert_compute", "expert_spread", "router_us")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--write", action="store_true", help="Save the fit into the package.")
options = parser.parse_args()


def rows_of(path, title_lines=0):
    return list(csv.DictReader(path.read_text().splitlines()[title_lines:]))


@cache
def model(name):
    return architecture_of(find_config(str(options.data / f"model-configs/{CONFIGS[name]}.json")))


def setup(name, accelerator, ranks, weights="bf16", kv_cache="bf16", **more):
    return Setup(
        model=model(name), accelerator=accelerators()[accelerator], tensor_parallel=int(ranks),
        weights=weights, kv_cache=kv_cache, **more,
    )  # fmt: skip


def aiconfigurator():
    for row in rows_of(options.data / "measured/aiconfigurator_vllm.csv"):
        name, system = row["model_path"].split("/")[1], row["system"].replace("_", "-")
        own = model(name).stored_as
        weights = own if own == "mxfp4" else row["precision"] or own
        cache_format = "fp8" if weights in ("fp8", "fp4") else "bf16"
        traffic = Traffic(int(row["isl"]), int(row["osl"]), int(row["batch_size"]))
        figures = {f"{f}_s": float(row[f"silicon_{f}_ms"]) / 1e3 for f in ("ttft", "tpot")}
        served = setup(name, system, row["tp_size"], weights, cache_format)
        yield (name, system), Observation(served, (traffic,), figures)


def gemma():
    for row in rows_of(PUBLISHED / "gemma4-eks.csv", 3):
        if row["deployment"] in GEMMA and row["workload"] in ("T05", "T06", "T07-T10"):
            users, figures = int(row["concurrency"]), {}
            if row["workload"] == "T05":
                figures["tpot_s"] = 1 / float(row["decode_p50_tokens_per_s"])
            elif row["workload"] == "T06":
                figures["ttft_s"] = float(row["ttft_mean_ms"]) / 1e3
            else:
                figures["e2e_s"] = float(row["e2e_mean_s"])
            waves, answer = int(row["requests"]) / 6 / users, int(row["output_tokens"])
            traffic = tuple(Traffic(prompt, answer, users, waves) for prompt in SIX_PROMPTS)
            served = setup("gemma-4-12B", *GEMMA[row["deployment"]])
            yield ("gemma-4-12B", served.accelerator.name), Observation(served, traffic, figures)
    served = setup("gemma-4-12B", "rtx-5090", 1, "fp8", "fp8", max_batched_tokens=16384)
    for row in rows_of(PUBLISHED / "rtx5090-prefill.csv", 2):
        # Only P95 is published. In a saturated closed loop every request takes about that long.
        traffic, ttft_s = Traffic(4096, 1, int(row["concurrency"])), float(row["ttft_p95_ms"]) / 1e3
        yield ("gemma-4-12B", "rtx-5090"), Observation(served, (traffic,), {"ttft_s": ttft_s})


def argonne():
    """Offline batches on a vLLM of 2024, which no fit sees."""
    for row in rows_of(options.data / "measured/argonne_vllm.csv"):
        name, kind = row["Model"].split("/")[-1], ARGONNE.get(row["Hardware"])
        if kind and name in CONFIGS:
            length, users = int(row["Input Output Length"]), int(row["Batch Size"])
            served = setup(name, kind, row["Num of Hardware"])
            if served.requests_that_fit(2 * length) >= users:
                traffic = (Traffic(length, length, users, 1),)
                yield kind, Observation(served, traffic, {"e2e_s": float(row["Latency"])})


def fitted(rows):
    """A pair with hundreds of rows counts for no more than one with ROWS_A_PAIR."""
    sizes = Counter(pair for pair, _ in rows)
    weighed = [replace(o, weight=min(1, ROWS_A_PAIR / sizes[pair])) for pair, o in rows]
    # Mixtures of experts are far noisier, so they set only the constants that are theirs.
    common = fit([o for o in weighed if not o.setup.model.routed], Constants(), PRIOR_DOUBT)
    return fit([o for o in weighed if o.setup.model.routed], common, PRIOR_DOUBT, OF_EXPERTS)


def show(label, errors):
    figures = [
        f"{name[:-2].upper()} {median(abs(math.expm1(e)) for e in own):6.1%} ({len(own):3} rows,"
        f" bias {math.expm1(median(own)):+4.0%})"
        for name, own in sorted(errors.items(), reverse=True)
    ]
    print(f"{label:42}", "  ".join(figures))


def main():
    every = [*aiconfigurator(), *gemma()]
    rows = [(pair, each) for pair, each in every if each.setup.cache_room_bytes > 0]
    print(f"{len(every) - len(rows)} of {len(every)} rows cannot fit as they are stated")
    pairs = sorted({pair for pair, _ in rows})
    folds = [[row for row in rows if row[0] != pair] for pair in [*pairs, None]]
    with ProcessPoolExecutor() as pool:
        *held_out, constants = pool.map(fitted, folds)
    errors = defaultdict(lambda: defaultdict(list))
    for pair, each in rows:
        kind = "moe" if each.setup.model.routed else "dense"
        labels = [" on ".join(pair), kind]
        labels += ["dense without FP4"] * (kind == "dense" and each.setup.weights != "fp4")
        for name, error in each.errors(held_out[pairs.index(pair)]).items():
            for label in labels:
                errors[label][name].append(error)
    for kind, each in argonne():
        errors[f"unseen: Argonne, {kind}"]["e2e_s"].append(each.errors(constants)["e2e_s"])
    print("Median error, each pair predicted by a fit without it:")
    for label in sorted(errors, key=lambda label: (" on " not in label, label)):
        show(label, errors[label])

    def within(own):
        return round(math.exp(quantiles(map(abs, own), n=5)[-1]), 3)

    rounded = {k: float(f"{v:.4g}") for k, v in msgspec.structs.asdict(constants).items()}
    result = Fit(
        constants=Constants(**rounded),
        doubt={
            k: {f: within(errors[k][f]) for f in ("ttft_s", "tpot_s")} for k in ("dense", "moe")
        },
        accelerators=sorted({accelerator for _, accelerator in pairs}),
    )
    print(result)
    if options.write:
        FILE.write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")


if __name__ == "__main__":
    main()
