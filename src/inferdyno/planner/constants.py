"""What was fitted to measurements. `benchmarks/fit_planner.py` writes constants.json."""

from functools import cache
from pathlib import Path

import msgspec

FILE = Path(__file__).with_suffix(".json")


class Constants(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults are where a fit starts from, and what it is drawn to where data is thin."""

    # Shares of the data sheet's rates that kernels reach.
    weight_bandwidth: float = 0.85
    cache_bandwidth: float = 0.8
    matrix_compute: float = 0.95
    attention_compute: float = 0.6
    link_bandwidth: float = 0.6
    # What is left of the first each time a weight has half as many bits.
    narrow_bandwidth: float = 0.92
    # Of 16-bit arithmetic. With a chip's power limit, it caps the rate that can be kept up.
    picojoules_a_flop: float = 0.75
    # Bytes that norms, activations and residuals move, for each hidden value of a layer.
    activation_bytes: float = 30.0
    # A layer's small kernels, whatever the batch; and one all-reduce, for each doubling of ranks.
    layer_us: float = 45.0
    all_reduce_us: float = 4.0
    # What a ring's hops add, which pays only for large messages.
    ring_us: float = 20.0
    # The host's launches for a layer, in a step that has a prompt and so no CUDA graph.
    launch_us: float = 550.0
    # Sampling and scheduling, for each sequence in a step.
    sequence_us: float = 25.0
    # HTTP and the chat template; and tokenizing, for each prompt token.
    request_ms: float = 10.0
    tokenize_us: float = 3.0
    # 1 if reading and multiplying take turns, and large if they overlap wholly.
    overlap: float = 2.0
    # Users who finish together return together: with this many others, times the root of all.
    company: float = 0.3
    # Of mixtures of experts. Tokens favour the same experts, so n of them choose like n**spread.
    expert_bandwidth: float = 0.7
    expert_compute: float = 0.5
    expert_spread: float = 0.8
    router_us: float = 30.0


class Fit(msgspec.Struct, frozen=True, kw_only=True):
    constants: Constants
    # For dense and moe, and each figure: the factor within which 80% of held-out rows fell.
    doubt: dict[str, dict[str, float]]
    accelerators: list[str]


@cache
def shipped() -> Fit:
    return msgspec.json.decode(FILE.read_bytes(), type=Fit)
