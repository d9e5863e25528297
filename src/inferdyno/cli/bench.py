from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import (
    AcceleratorOption,
    AcceleratorsOption,
    AsJson,
    InstanceOption,
    PricesOption,
    SloOption,
    Text,
    UsdPerHour,
    exit_on_error,
    finish,
    option,
    read_headers,
    read_json,
    show,
    split_targets,
    with_unit,
)

_TIMES = ("duration", "ramp", "idle_timeout", "think_time", "sample_every")


def bench(
    url: Annotated[str, typer.Argument(metavar="URL", help="With or without /v1.")],
    model: Annotated[Text, option("NAME", "Default: the first that the server lists.")] = None,
    concurrency: Annotated[Text, option("1,4,16", "Requests in flight (closed loop).")] = None,
    rate: Annotated[Text, option("R,...", "Requests a second (open loop).")] = None,
    requests: Annotated[Text, option("N", "Measured requests in each cell.")] = None,
    duration: Annotated[Text, option("60s", "How long each cell sends.")] = None,
    search: Annotated[Text, option("KIND", "Find the top concurrency or rate in --slo.")] = None,
    search_limit: Annotated[Text, option("N", "Search no higher. Default: 1024.")] = None,
    repeats: Annotated[Text, option("N", "Measure each cell this many times.")] = None,
    precision: Annotated[Text, option("3%", "Stop a cell once it is this precise.")] = None,
    budget: Annotated[Text, option("30m|5usd", "Stop when this is spent.")] = None,
    suite: Annotated[Text, option("NAME|FILE", "See `inferdyno suite`.")] = None,
    scale: Annotated[Text, option("0.1", "Multiply every length.")] = None,
    scale_load: Annotated[Text, option("0.25", "Multiply every load level.")] = None,
    prompts: Annotated[Text, option("FILE", "Or a folder, or a generator's name.")] = None,
    trace: Annotated[Text, option("FILE", "Replay Mooncake, Azure or BurstGPT.")] = None,
    speed: Annotated[Text, option("1,2", "Of the replay.")] = None,
    turns: Annotated[Text, option("N", "Turns in a conversation.")] = None,
    think_time: Annotated[Text, option("5s", "The pause before each later turn.")] = None,
    shared_prefix: Annotated[Text, option("50%", "The part that all prompts share.")] = None,
    arrivals: Annotated[Text, option("KIND", "poisson (default), constant or gamma.")] = None,
    burstiness: Annotated[Text, option("K", "Gamma's shape; below 1 is bursty.")] = None,
    max_concurrency: Annotated[Text, option("N", "A cap on requests in flight, at a rate.")] = None,
    ramp: Annotated[Text, option("30s", "Raise the load evenly over this time.")] = None,
    warmup: Annotated[Text, option("N", "Unmeasured requests before each cell.")] = None,
    input_tokens: Annotated[Text, option("N|MIN-MAX", "With the template. Default: 128.")] = None,
    output_tokens: Annotated[Text, option("N", "Exactly this many.")] = None,
    max_output_tokens: Annotated[Text, option("N", "Or a natural stop. Default: 128.")] = None,
    cache: Annotated[Text, option("cold|warm", "Prefix cache. Default: cold.")] = None,
    api: Annotated[Text, option("KIND", "chat (default) or completions.")] = None,
    seed: Annotated[Text, option("N", "For prompts and arrivals.")] = None,
    tokenizer: Annotated[Text, option("ID|PATH", "For a server that sends no counts.")] = None,
    slo: SloOption = None,
    usd_per_hour: UsdPerHour = None,
    instance: InstanceOption = None,
    accelerator: AcceleratorOption = None,
    accelerators: AcceleratorsOption = None,
    prices: PricesOption = None,
    api_key_env: Annotated[Text, option("NAME", "The variable that holds the key.")] = None,
    header: Annotated[list[str] | None, option("'NAME: VALUE'", "May be repeated.")] = None,
    extra_body: Annotated[Text, option("JSON", "More fields for each request.")] = None,
    ca_bundle: Annotated[Text, option("FILE", "Certificates to trust, for HTTPS.")] = None,
    metrics_url: Annotated[Text, option("URL", "Default: the server's own /metrics.")] = None,
    dcgm: Annotated[Text, option("URL", "The DCGM exporter on the server's host.")] = None,
    gpus: Annotated[Text, option("0,1", "The server's GPUs, here or on that host.")] = None,
    sample_every: Annotated[Text, option("5s", "Between readings of metrics and GPUs.")] = None,
    idle_timeout: Annotated[Text, option("SECONDS", "Longest silence. Default: 600.")] = None,
    workers: Annotated[Text, option("N", "Load processes. Default: as needed.")] = None,
    ray: Annotated[Text, option("ADDRESS", "Run the workers on this Ray cluster.")] = None,
    out: Annotated[Path | None, option("DIR", "Default: inferdyno-runs/bench-TIME.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a server that is already up. It needs nothing but the URL."""
    options = dict(locals())
    del options["as_json"], options["header"]
    with exit_on_error(as_json):
        from inferdyno.cli.progress import progress_display

        options |= {name: with_unit(options[name]) for name in _TIMES}
        options |= {
            "slo": split_targets(slo),
            "budget": _budget(budget),
            "headers": read_headers(header),
            "extra_body": read_json("--extra-body", extra_body),
        }
        with progress_display() as on_progress:
            report = inferdyno.bench(**options, on_progress=on_progress)
        show(report, as_json)
    finish(report.ok, f"Samples: {report.folders[0]}")


def _budget(text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    dollars = text.lower().removeprefix("$").removesuffix("usd").strip()
    return {"time": text} if dollars == text.lower() else {"usd": dollars}
