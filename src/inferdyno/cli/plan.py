from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import (
    AsJson,
    PricesOption,
    SloOption,
    Text,
    exit_on_error,
    finish,
    option,
    print_json,
    split_targets,
)


def plan(
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="A hub id, a folder or a config.json.")
    ],
    accelerator: Annotated[Text, option("KIND", "As in h100-sxm. Default: rank them all.")] = None,
    tensor_parallel: Annotated[Text, option("N", "Accelerators for one replica.")] = None,
    weights: Annotated[Text, option("FORMAT", "bf16, fp8, w4a16, ... Default: as stored.")] = None,
    kv_cache: Annotated[Text, option("FORMAT", "bf16 or fp8. Default: bf16.")] = None,
    input_tokens: Annotated[Text, option("N", "Default: 1024.")] = None,
    output_tokens: Annotated[Text, option("N", "Default: 256.")] = None,
    concurrency: Annotated[Text, option("N", "Default: the most that meets --slo, or 1.")] = None,
    slo: SloOption = None,
    memory_share: Annotated[Text, option("SHARE", "Of each accelerator. Default: 0.9.")] = None,
    max_sequences: Annotated[Text, option("N", "Default: vLLM's.")] = None,
    max_batched_tokens: Annotated[Text, option("N", "Default: vLLM's.")] = None,
    prices: PricesOption = None,
    calibrate: Annotated[list[Path] | None, option("DIR", "Fit to your own runs first.")] = None,
    write_study: Annotated[Text, option("FILE", "Write the best three as a study.")] = None,
    as_json: AsJson = False,
) -> None:
    """Predict whether a model fits, how fast it runs and what it costs. It needs no GPU."""
    with exit_on_error(as_json):
        result = inferdyno.plan(
            model, accelerator, tensor_parallel=tensor_parallel, weights=weights, kv_cache=kv_cache,
            input_tokens=input_tokens, output_tokens=output_tokens, concurrency=concurrency,
            slo=split_targets(slo), memory_share=memory_share, max_sequences=max_sequences,
            max_batched_tokens=max_batched_tokens, prices=prices, calibrate=calibrate,
            write_study=write_study,
        )  # fmt: skip
        if isinstance(result, inferdyno.Prediction):
            fits, ok = result.fits, not result.why_not
        else:
            fits = ok = bool(result.priced or result.unpriced)
        if as_json:
            print_json(result)
        else:
            from inferdyno.reporting.forms.terminal import print_blocks
            from inferdyno.reporting.sections.plan import prediction, ranking

            print_blocks(
                prediction(result) if isinstance(result, inferdyno.Prediction) else ranking(result)
            )
    finish(ok, f"Study: {write_study}" if write_study and fits else None)
