"""`plan`: what to expect of a model on some hardware, before any is rented."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from inferdyno.catalog.accelerators import (
    accelerator_named,
    accelerators,
    accelerators_like,
    is_surely,
)
from inferdyno.catalog.prices import price_list
from inferdyno.errors import InputError, suggest
from inferdyno.planner.architecture import architecture_of
from inferdyno.planner.configs import find_config
from inferdyno.planner.constants import shipped
from inferdyno.planner.formats import BYTES, Format, format_named
from inferdyno.planner.prediction import ON_ONE_MACHINE, Planner, Prediction
from inferdyno.planner.setup import Setup, Traffic
from inferdyno.planner.shortlist import Shortlist, shortlist
from inferdyno.readers.options import read_options
from inferdyno.records import Instance
from inferdyno.results.finding import Paths
from inferdyno.spec import Settings, Slo, Spec, Streams, Tokens
from inferdyno.study.drafting import write_draft

_MOST_NOTES = 10


class _Load(Spec, frozen=True, kw_only=True):
    input_tokens: Tokens = 1024
    output_tokens: Tokens = 256
    concurrency: Streams | None = None


def plan(
    model: str | Path,
    accelerator: str | None = None,
    *,
    tensor_parallel: int | str | None = None,
    weights: str | None = None,
    kv_cache: str | None = None,
    input_tokens: int | str | None = None,
    output_tokens: int | str | None = None,
    concurrency: int | str | None = None,
    slo: Mapping[str, float | str] | None = None,
    memory_share: float | str | None = None,
    max_sequences: int | str | None = None,
    max_batched_tokens: int | str | None = None,
    prices: str | Path | None = None,
    calibrate: Paths | None = None,
    write_study: str | Path | None = None,
) -> Prediction | Shortlist:
    """Predict for one kind of accelerator or, with none named, rank the catalogue.

    `model` is a hub id, a folder or a config.json. With targets and no concurrency, it takes the
    highest that meets them. `calibrate` names stored runs, to which the constants are fitted anew.
    """
    lengths = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    load: _Load = read_options(lengths | {"concurrency": concurrency}, _Load)
    written: dict[str, Any] = {
        "tensor_parallel": tensor_parallel, "memory_share": memory_share,
        "max_sequences": max_sequences, "max_batched_tokens": max_batched_tokens,
    }  # fmt: skip
    settings: Settings = read_options(written, Settings)
    targets: Slo = read_options(slo or {}, Slo, "slo")
    chip = accelerator_named(accelerator) if accelerator else next(iter(accelerators().values()))
    config = find_config(str(model))
    try:
        shape = architecture_of(config)
    except InputError as error:
        raise InputError(f"{model}: {error}") from None
    setup = Setup(
        model=shape,
        accelerator=chip,
        weights=_format("--weights", weights) or shape.stored_as,
        kv_cache=_format("--kv-cache", kv_cache) or "bf16",
        **settings.given(),
    )
    if setup.kv_cache not in ("bf16", "fp8"):
        raise InputError(f"--kv-cache: expected bf16 or fp8, found {kv_cache}")
    if not shape.splits_among(setup.tensor_parallel):
        valid = ", ".join(str(n) for n in range(1, 17) if shape.splits_among(n))
        raise InputError(f"--tensor-parallel: this model's heads divide among {valid} accelerators")
    fit = shipped()
    if calibrate:
        # Only now, since reading runs takes longer than all the rest.
        from inferdyno.study.calibration import calibrated

        fit = calibrated(calibrate)
    listed = price_list(prices)
    planner = Planner(fit, listed, targets, _unused_prices(listed))
    traffic = Traffic(load.input_tokens, load.output_tokens, load.concurrency or 1)
    at_load = planner.at_capacity if targets and not load.concurrency else planner.predict
    result: Prediction | Shortlist
    if accelerator:
        result = at_load(setup, traffic)
        best = [result] if result.fits else []
    else:
        counts = [setup.tensor_parallel] if settings.tensor_parallel else ON_ONE_MACHINE
        result = shortlist(setup, counts, lambda each: at_load(each, traffic))
        best = result.priced + result.unpriced
    if write_study and best:
        settings = replace(settings, tensor_parallel=None)
        write_draft(Path(write_study), str(model), shape, best, settings, targets, prices)
    return result


def _unused_prices(listed: Mapping[str, Instance]) -> list[str]:
    """Why a user's own price is for no card of the catalogue."""
    usual, notes = price_list(None), []
    for name, instance in listed.items():
        if (card := instance.accelerator) and instance != usual.get(name):
            if any(is_surely(kind, card) for kind in accelerators()):
                continue
            like = " or ".join(each.name for each in accelerators_like(card))
            cause = f"may be {like}; write which" if like else "is not in the catalogue"
            notes.append(f"The price of {name} is not used: '{card}' {cause}.")
    return notes[:_MOST_NOTES]


def _format(option: str, written: str | None) -> Format | None:
    if written and not format_named(written):
        raise InputError(f"{option}: no format '{written[:40]}'; {suggest(written, BYTES)}")
    return format_named(written)
