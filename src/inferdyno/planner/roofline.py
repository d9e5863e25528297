"""How long one step of an engine takes."""

import math

from inferdyno.planner.constants import Constants
from inferdyno.planner.formats import BYTES, Format, peak_flops
from inferdyno.planner.setup import Setup

# For a chip whose power is not published.
_USUAL_TFLOPS_A_WATT = 1.5
# The host launches kernels while the accelerator runs earlier ones.
_NEARLY_THE_LONGER = 4


def step_s(setup: Setup, k: Constants, decoding: float, context: float, prompt: float = 0) -> float:
    """`decoding` sequences get a token each, beside `prompt` tokens, whose attention is apart."""
    model, ranks, tokens = setup.model, setup.tensor_parallel, decoding + prompt
    bandwidth = setup.accelerator.bandwidth_gb_s * 1e9
    halvings = max(0, round(math.log2(2 / BYTES[setup.dense_format])))
    seconds = _overlapped(
        setup.dense_bytes / (bandwidth * k.weight_bandwidth * k.narrow_bandwidth**halvings),
        setup.dense_flops(tokens) / _rate(setup, k, setup.dense_format, k.matrix_compute),
        k.overlap,
    )
    seconds += setup.head_bytes / (bandwidth * k.weight_bandwidth)
    seconds += decoding * setup.cache_read_bytes(context) / (bandwidth * k.cache_bandwidth)
    layer_s = k.layer_us / 1e6 + tokens * model.hidden * k.activation_bytes / bandwidth
    if model.routed:
        read = setup.routed_bytes * setup.experts_read(max(1, tokens) ** k.expert_spread)
        seconds += _overlapped(
            read / (bandwidth * k.expert_bandwidth),
            setup.routed_flops(tokens) / _rate(setup, k, setup.weights, k.expert_compute),
            k.overlap,
        )
        layer_s += k.router_us / 1e6
    if ranks > 1:
        layer_s += 2 * _all_reduce_s(setup, k, tokens * model.hidden * 2)
    seconds += model.layers * layer_s + decoding * k.sequence_us / 1e6
    launches_s = model.layers * k.launch_us / 1e6 if prompt else 0
    return _overlapped(seconds, launches_s, _NEARLY_THE_LONGER)


def prompt_attention_s(setup: Setup, k: Constants, prompt: float) -> float:
    """Over an FP8 cache, attention is itself done in FP8."""
    return setup.attention_flops(prompt) / _rate(setup, k, setup.kv_cache, k.attention_compute)


def _all_reduce_s(setup: Setup, k: Constants, size: float) -> float:
    """Each rank reads every other's copy, or they pass parts round a ring: whichever is sooner."""
    ranks, link = setup.tensor_parallel, setup.accelerator.link_gb_s * 1e9 * k.link_bandwidth
    direct = size * (ranks - 1) / link
    ring = k.ring_us / 1e6 + 2 * direct / ranks
    return k.all_reduce_us / 1e6 * math.log2(ranks) + min(direct, ring)


def _rate(setup: Setup, k: Constants, form: Format, share: float) -> float:
    """The more a chip could do for each watt of its limit, the further it has to slow down."""
    chip = setup.accelerator
    tflops_a_watt = chip.dense_16bit_tflops / chip.watts if chip.watts else _USUAL_TFLOPS_A_WATT
    return peak_flops(chip, form) * share / math.hypot(1, tflops_a_watt * k.picojoules_a_flop)


def _overlapped(one_s: float, other_s: float, overlap: float) -> float:
    return float((one_s**overlap + other_s**overlap) ** (1 / overlap))
