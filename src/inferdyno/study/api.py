"""The two ways to measure: a whole study, or one URL."""

import itertools
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from inferdyno.errors import DeploymentError, InputError
from inferdyno.readers.tree import Keys, tree_of
from inferdyno.records import Command
from inferdyno.reporting.export import save_report
from inferdyno.reporting.model import Report
from inferdyno.spec import Api, Arrivals, Budget, Cache, SharedPrefix, Spread, Study
from inferdyno.store.folder import REPORT
from inferdyno.study.progress import OnProgress
from inferdyno.study.reading import check_study, load_study
from inferdyno.study.runner import run_study

RUNS_FOLDER = Path("inferdyno-runs")
_QUICK_LOOK: dict[str, object] = {"concurrency": (1, 4, 16), "duration": 10.0}
_QUICK_LOOK_LIMIT_S = 60.0
_OPTIONS_WITH_PARTS = (
    "slo", "headers", "extra_body", "budget", "shared_prefix", "input_tokens", "output_tokens",
    "max_output_tokens",
)  # fmt: skip
_OPTION_FOR_KEY = {"url": "URL", "headers": "--header"}


def run(
    study: str | Path | Study,
    out: str | Path | None = None,
    *,
    side_by_side: bool = False,
    on_progress: OnProgress | None = None,
) -> Report:
    """Launch, measure and stop each deployment, recommend one, and write report.html.

    Run it again on the same folder to resume. Raises InputError before anything starts if the
    study is wrong. A deployment that fails is in the report, and raises nothing.
    """
    checked = load_study(study)
    if side_by_side:
        checked = replace(checked, side_by_side=True)
    folder = Path(out) if out else folder_for(checked)
    result = run_study(checked, folder, "run", on_progress)
    save_report(result, folder / REPORT)
    return result


def folder_for(study: Study) -> Path:
    return RUNS_FOLDER / study.name.replace("/", "-").lstrip(".")


def bench(
    url: str,
    *,
    model: str | None = None,
    tokenizer: str | Path | None = None,
    api: Api | None = None,
    suite: str | Path | None = None,
    scale: float | None = None,
    scale_load: float | None = None,
    prompts: str | Path | None = None,
    trace: str | Path | None = None,
    speed: float | Sequence[float] | str | None = None,
    input_tokens: int | Spread | str | None = None,
    output_tokens: int | Spread | str | None = None,
    max_output_tokens: int | Spread | str | None = None,
    shared_prefix: float | SharedPrefix | str | None = None,
    turns: int | None = None,
    think_time: float | str | None = None,
    cache: Cache | Sequence[Cache] | None = None,
    seed: int | None = None,
    concurrency: int | Sequence[int] | str | None = None,
    rate: float | Sequence[float] | str | None = None,
    arrivals: Arrivals | None = None,
    burstiness: float | None = None,
    max_concurrency: int | None = None,
    ramp: float | str | None = None,
    requests: int | Sequence[int] | str | None = None,
    duration: float | str | None = None,
    search: Literal["concurrency", "rate"] | None = None,
    search_limit: float | None = None,
    repeats: int | None = None,
    precision: float | str | None = None,
    budget: Budget | Mapping[str, float | str] | None = None,
    warmup: int | None = None,
    slo: Mapping[str, float | str] | None = None,
    usd_per_hour: float | None = None,
    instance: str | None = None,
    accelerator: str | None = None,
    accelerators: int | None = None,
    prices: str | Path | None = None,
    api_key_env: str | None = None,
    headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    ca_bundle: str | Path | None = None,
    metrics_url: str | None = None,
    dcgm: str | None = None,
    gpus: int | Sequence[int] | str | None = None,
    sample_every: float | str | None = None,
    idle_timeout: float | str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Measure a server that is already up. The arguments mean what they do in a study.

    A time is seconds, or text with a unit. With no load given it takes a quick look, at
    concurrency 1, 4 and 16, in about a minute.
    """
    levels: dict[str, object] = {
        "concurrency": concurrency, "rate": rate, "speed": speed, "search": search,
        "requests": requests, "duration": duration,
    }  # fmt: skip
    pacing: dict[str, object] = {
        "arrivals": arrivals, "burstiness": burstiness, "max_concurrency": max_concurrency,
        "ramp": ramp, "warmup": warmup, "repeats": repeats, "search_limit": search_limit,
    }  # fmt: skip
    workload: dict[str, object] = {
        "api": api, "prompts": prompts, "trace": trace, "input_tokens": input_tokens,
        "output_tokens": output_tokens, "max_output_tokens": max_output_tokens, "cache": cache,
        "shared_prefix": shared_prefix, "turns": turns, "think_time": think_time,
    }  # fmt: skip
    quick_look = not (_given(levels) or suite or trace or repeats or precision)
    if trace and not (concurrency or rate or search):
        levels["speed"] = speed or 1
    sweep = pacing | (_QUICK_LOOK if quick_look else levels)
    if suite:
        if unwanted := _given(workload) + ([] if concurrency or rate or search else _given(sweep)):
            cause = "a suite has its own; replace its loads whole, or edit a copy of it"
            raise InputError(f"{option_of((unwanted[0],))}: {cause}")
        work: dict[str, object] = {"suite": suite, "loads": [sweep] if _given(sweep) else None}
    else:
        name = Path(prompts or trace or "synthetic").stem or "prompts"
        work = {"workloads": {name: workload | {"loads": [sweep]}}}
    deployment = {
        "url": url or " ", "model": model, "tokenizer": tokenizer, "api_key_env": api_key_env,
        "headers": headers, "extra_body": extra_body, "ca_bundle": ca_bundle,
        "metrics_url": metrics_url,
        "hardware": {
            "dcgm": dcgm, "gpus": gpus, "instance": instance, "accelerator": accelerator,
            "accelerators": accelerators,
        },
        "price": None if usd_per_hour is None else {"usd_per_hour": usd_per_hour},
    }  # fmt: skip
    written = work | {
        "name": "bench", "slo": slo, "seed": seed, "scale": scale, "scale_load": scale_load,
        "precision": precision, "budget": budget, "deployments": {"endpoint": deployment},
        "cost": {"prices": prices},
        "client": {
            "idle_timeout": idle_timeout, "workers": workers, "ray": ray,
            "sample_every": sample_every,
        },
    }  # fmt: skip
    study = check_study(tree_of(written), Path(), lambda keys, _: option_of(keys))
    return run_on_urls(
        study, out, "bench", on_progress, _QUICK_LOOK_LIMIT_S if quick_look else None
    )


def run_on_urls(
    study: Study,
    out: str | Path | None,
    command: Command,
    on_progress: OnProgress | None,
    time_limit_s: float | None = None,
) -> Report:
    """A server that cannot be reached is bad input here, and leaves no new folder behind."""
    folder = Path(out) if out else _new_folder(command)
    try:
        return run_study(study, folder, command, on_progress, time_limit_s)
    except DeploymentError as error:
        raise InputError(str(error)) from None
    except KeyboardInterrupt as interrupt:
        if command == "eval":
            interrupt.add_note(f"to resume, run it again with --out {folder}")
        raise
    finally:
        if not out and {each.name for each in folder.iterdir()} <= {".lock", "labels"}:
            shutil.rmtree(folder)


def _new_folder(command: Command) -> Path:
    stem = time.strftime(f"{command}-%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        folder = RUNS_FOLDER / (stem if number == 1 else f"{stem}-{number}")
        try:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
        except OSError as error:
            raise InputError(
                f"cannot make {folder}: {error.strerror}; name a folder (--out)"
            ) from None
    return folder


def _given(values: Mapping[str, object]) -> list[str]:
    return [name for name, value in values.items() if value is not None]


def option_of(keys: Keys) -> str:
    names = [key for key in keys if isinstance(key, str)]
    name = next((each for each in names if each in _OPTIONS_WITH_PARTS), names[-1])
    return _OPTION_FOR_KEY.get(name, f"--{name.replace('_', '-')}")
