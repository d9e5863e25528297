"""Measured speeds, set against what the hardware could do at the very best."""

from typing import final

import msgspec

from inferdyno.planner.constants import shipped
from inferdyno.planner.deployed import setup_of, speculates
from inferdyno.planner.formats import peak_flops
from inferdyno.planner.setup import GIB, Setup
from inferdyno.results.cells import CellResult
from inferdyno.results.deployments import DeploymentResult
from inferdyno.workloads.lengths import usual_length

# Boost clocks pass a data sheet's arithmetic. Its bandwidth is firm, and sizes are estimates.
_PAST_COMPUTE, _PAST_BANDWIDTH = 1.25, 1.1
# With less of either limit in use, the time goes elsewhere.
_IDLE_SHARE = 0.25


@final
class Limit(msgspec.Struct, frozen=True, kw_only=True):
    """Shares of the data sheet's rates, for one cell."""

    deployment: str
    cell: str
    # The bytes that a step must read, in the time of one TPOT.
    decode_share: float | None
    # A prompt's arithmetic, in the time of one TTFT.
    prefill_share: float | None
    # All arithmetic, over the whole cell.
    compute_share: float | None
    bottleneck: str | None
    impossible: str | None


def setup_and_speculation(deployment: DeploymentResult) -> tuple[Setup | None, bool]:
    stated, spec = deployment.origin.parameters if deployment.origin else None, deployment.spec
    setup = deployment.accelerators and setup_of(
        deployment.model_config, spec, deployment.accelerator, deployment.accelerators, stated
    )
    return setup or None, speculates(spec, stated)


def limits_of(deployment: DeploymentResult, cells: list[CellResult]) -> list[Limit]:
    setup, speculative = setup_and_speculation(deployment)
    if setup is None:
        return []
    limits = (_limit(setup, each, speculative) for each in cells if each.requests.ok != 0)
    return [each for each in limits if each.decode_share or each.prefill_share or each.impossible]


def mean_lengths(result: CellResult) -> tuple[float, float]:
    """Of a prompt and of an answer; 0 where it is not known."""
    shape, ok = result.cell.shape, result.requests.ok
    prompt, answer = (
        total / ok if total and ok else usual_length(stated or 0)
        for total, stated in (
            (result.input_tokens, shape.input_tokens),
            (result.output_tokens, shape.output_tokens),
        )
    )
    return prompt, answer


def reuses_prompts(result: CellResult) -> bool:
    cell, shape = result.cell, result.cell.shape
    may = cell.cache == "warm" or shape.shared_prefix or shape.trace or shape.mix or shape.turns > 1
    return bool(may or (result.cached_tokens or 0) > 0.1 * (result.input_tokens or 0))


def _limit(setup: Setup, result: CellResult, speculative: bool) -> Limit:
    prompt, answer = mean_lengths(result)
    rate, tpot_s, ttft_s = result.output_tokens_per_s or 0, _tpot_s(result), _ttft_s(result)
    context, spread = prompt + answer / 2, shipped().constants.expert_spread
    decode = alone = prefill = compute = None
    if tpot_s and answer > 1:
        together = max(1, rate * tpot_s)
        decode = _reading_s(setup, together, together**spread, context) / tpot_s
        # Requests may share a prefix and their experts, so only one of them proves anything.
        alone = None if speculative else _reading_s(setup, 1, 1, context) / tpot_s
    if prompt and not reuses_prompts(result):
        prefill = _multiplying_s(setup, prompt, prompt) / ttft_s if ttft_s else None
        compute = _multiplying_s(setup, prompt + answer, prompt) * rate / answer if answer else None
    return Limit(
        deployment=result.deployment,
        cell=result.cell.label,
        decode_share=decode,
        prefill_share=prefill,
        compute_share=compute or None,
        bottleneck=_bottleneck(result, decode or 0, compute or (0 if decode else prefill or 0)),
        impossible=_impossible(setup, alone or 0, max(prefill or 0, compute or 0)),
    )


def _tpot_s(result: CellResult) -> float | None:
    if result.tpot_ms and (milliseconds := result.tpot_ms.mean or result.tpot_ms.p50):
        return milliseconds / 1e3
    rate = result.decode_tokens_per_s
    return 1 / rate.p50 if rate and rate.p50 else None


def _ttft_s(result: CellResult) -> float:
    ttft = result.ttft_ms
    return (ttft.mean or ttft.p50 or ttft.p95 or 0) / 1e3 if ttft else 0


def _reading_s(setup: Setup, requests: float, choosers: float, context: float) -> float:
    read = setup.dense_bytes + setup.head_bytes + setup.routed_bytes * setup.experts_read(choosers)
    return (read + requests * setup.cache_bytes(context)) / (setup.accelerator.bandwidth_gb_s * 1e9)


def _multiplying_s(setup: Setup, tokens: float, prompt: float) -> float:
    chip, model = setup.accelerator, setup.model
    # A prompt need not pass through the layers that only read an earlier layer's cache.
    needed = sum(layers for kind, layers in model.attention if kind.owns_cache) / model.layers
    return needed * (
        setup.dense_flops(tokens) / peak_flops(chip, setup.dense_format)
        + setup.routed_flops(tokens) / peak_flops(chip, setup.weights)
        + setup.attention_flops(prompt) / peak_flops(chip, setup.kv_cache)
    )


def _bottleneck(result: CellResult, bandwidth: float, compute: float) -> str | None:
    if result.server and result.server.preemptions:
        return "cache room"
    if max(bandwidth, compute) < _IDLE_SHARE:
        return "engine overhead" if bandwidth or compute else None
    return "memory bandwidth" if bandwidth > compute else "compute"


def _impossible(setup: Setup, bandwidth: float, compute: float) -> str | None:
    hardware = f"{setup.tensor_parallel} × {setup.accelerator.name}"
    if setup.weight_bytes > setup.accelerator.usable_gib * GIB:
        size_gib = setup.weight_bytes * setup.tensor_parallel / GIB
        return f"{size_gib:,.0f} GiB of {setup.weights} weights do not fit in {hardware}"
    if bandwidth > _PAST_BANDWIDTH:
        return (
            f"its TPOT needs {bandwidth:.1f} times the bandwidth of {hardware}, with"
            f" {setup.weights} weights and no speculation"
        )
    # Integer weights may be multiplied in 8 bits, at twice the rate that the shares assume.
    if compute > _PAST_COMPUTE * (2 if setup.weights in ("int8", "w4a16") else 1):
        return f"its prompts need {compute:.1f} times the arithmetic of {hardware}, if not cached"
    return None
