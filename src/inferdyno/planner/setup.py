"""A model on accelerators: the bytes and operations that follow, with no fitted constant."""

from typing import final

import msgspec

from inferdyno.catalog.accelerators import Accelerator
from inferdyno.planner.architecture import Architecture, Attention
from inferdyno.planner.formats import BYTES, Format

GIB = 2**30
# Activations, CUDA graphs and the runtime's own; and the buffers of collective operations.
_WORKING_GIB, _LINKED_GIB = 2.5, 1.0
# vLLM takes larger steps from this much memory on.
_LARGE_GIB = 70


class Traffic(msgspec.Struct, frozen=True):
    """A closed loop."""

    input_tokens: float
    output_tokens: float
    concurrency: int
    # How many requests each user sends. The first ones all arrive together.
    waves: float = 10.0


@final
class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """Bytes and operations are those of one accelerator. The defaults are vLLM's."""

    model: Architecture
    accelerator: Accelerator
    tensor_parallel: int = 1
    weights: Format = "bf16"
    kv_cache: Format = "bf16"
    memory_share: float = 0.9
    max_sequences: int | None = None
    max_batched_tokens: int | None = None

    @property
    def sequences(self) -> int:
        return self.max_sequences or (1024 if self.accelerator.usable_gib > _LARGE_GIB else 256)

    @property
    def step_tokens(self) -> int:
        usual = 8192 if self.accelerator.usable_gib > _LARGE_GIB else 2048
        return self.max_batched_tokens or usual

    @property
    def dense_format(self) -> Format:
        """MXFP4 checkpoints quantize only their experts."""
        return "bf16" if self.weights == "mxfp4" and self.model.routed else self.weights

    @property
    def dense_bytes(self) -> float:
        return self.model.dense * BYTES[self.dense_format] / self.tensor_parallel

    @property
    def routed_bytes(self) -> float:
        return self.model.routed * BYTES[self.weights] / self.tensor_parallel

    @property
    def head_bytes(self) -> float:
        return self._unquantized(self.model.head)

    @property
    def weight_bytes(self) -> float:
        idle = self._unquantized(self.model.looked_up + self.model.encoders)
        return self.dense_bytes + self.routed_bytes + self.head_bytes + idle

    @property
    def cache_room_bytes(self) -> float:
        """Negative where not even the weights fit."""
        working = _WORKING_GIB + _LINKED_GIB * (self.tensor_parallel > 1)
        return (self.accelerator.usable_gib * self.memory_share - working) * GIB - self.weight_bytes

    def cache_bytes(self, tokens: float) -> float:
        """That one request holds."""
        kinds = self.model.attention
        return sum(n * self._cached(kind, tokens) for kind, n in kinds if kind.owns_cache)

    def cache_read_bytes(self, tokens: float) -> float:
        """For one more token. A shared cache is read again by each layer that shares it."""
        return sum(n * self._cached(kind, tokens) for kind, n in self.model.attention)

    def requests_that_fit(self, tokens: float) -> int:
        return max(0, int(self.cache_room_bytes / max(1.0, self.cache_bytes(tokens))))

    def dense_flops(self, tokens: float) -> float:
        return 2 * self.model.dense * tokens / self.tensor_parallel

    def routed_flops(self, tokens: float) -> float:
        share = self.model.experts_a_token / (self.model.experts or 1)
        return 2 * self.model.routed * share * tokens / self.tensor_parallel

    def attention_flops(self, prompt: float) -> float:
        total = 0.0
        for kind, layers in self.model.attention:
            seen = min(prompt, kind.window or prompt)
            total += layers * 2 * kind.heads * kind.head_width * seen * (prompt - seen / 2)
        return total / self.tensor_parallel

    def experts_read(self, tokens: float) -> float:
        """The share of the routed experts that so many tokens touch, each choosing by chance."""
        chosen = self.model.experts_a_token / (self.model.experts or 1)
        return float(1 - (1 - chosen) ** tokens) if chosen < 1 else 1.0

    def _cached(self, kind: Attention, tokens: float) -> float:
        # With fewer KV heads than accelerators, each holds a copy.
        heads = max(1.0, kind.kv_heads / self.tensor_parallel)
        return min(tokens, kind.window or tokens) * heads * kind.cached_width * BYTES[self.kv_cache]

    def _unquantized(self, parameters: int) -> float:
        return parameters * max(2, BYTES[self.weights]) / self.tensor_parallel
