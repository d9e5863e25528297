"""Where a transformers model hands over its attention: the one place that tokens meet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from inferdyno.serve.linear import FP8, FP8_MAX
from inferdyno.serve.loading import Model

# The most tokens in a step that a CUDA graph replays.
SMALL_STEP_TOKENS = 256


@dataclass(frozen=True)
class LayerShape:
    heads: int
    kv_heads: int
    head_size: int
    window: int | None
    scale: float
    # The layer whose keys and values it reads: its own, unless the model shares them.
    source: int

    @property
    def is_wide(self) -> bool:
        return self.head_size > 256


class Current:
    """The step under way: from a layer's number and queries to its attention."""

    attend: Callable[[int, Tensor], Tensor]


def survey_layers(model: Model, device: torch.device) -> list[LayerShape]:
    """By watching one token pass, since each family's config says these things another way."""
    shapes: list[LayerShape] = []
    seen: list[Tensor] = []

    def watch(
        module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **told: Any
    ) -> tuple[Tensor, None]:
        seen.append(key)
        source = next(n for n, each in enumerate(seen) if each is key)
        heads, size, window = query.shape[1], query.shape[3], told.get("sliding_window")
        shapes.append(LayerShape(heads, key.shape[1], size, window, told["scaling"], source))
        module.layer_number = torch.tensor(len(shapes) - 1, device="cpu")
        module.window = window
        module.has_own_keys = source == len(shapes) - 1
        return query.transpose(1, 2), None

    _use(model, "inferdyno_survey", watch)
    token = torch.zeros((1, 1), dtype=torch.long, device=device)
    model.decoder(input_ids=token, position_ids=token, use_cache=False)
    if all(shape.source == number for number, shape in enumerate(shapes)):
        # Gemma 4 keeps some layers' keys for others to share, at a compilation each.
        for layer in model.decoder.layers:
            layer.self_attn.store_full_length_kv = False
    return shapes


def take_over_attention(model: Model, entries: list[Tensor]) -> None:
    """The decoder then needs `slots`: for each window, the place of each token in `entries`."""
    for layer, own in zip(model.decoder.layers, entries, strict=True):
        torch._dynamo.mark_static(own)
        layer.self_attn.entries = own
    _use(model, "inferdyno", _attend_through_cache)


def _use(model: Model, name: str, function: Callable[..., tuple[Tensor, None]]) -> None:
    AttentionInterface.register(name, function)
    model.decoder.config._attn_implementation = name


def _attend_through_cache(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None,
    slots: dict[int | None, Tensor], **_: Any,
) -> tuple[Tensor, None]:  # fmt: skip
    """All sequences of a step come as one, in the shape (1, heads, tokens, size)."""
    queries, entries = query[0].transpose(0, 1).contiguous(), module.entries
    if module.has_own_keys:
        new = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
        if entries.dtype == FP8:
            new = new.clamp(-FP8_MAX, FP8_MAX)  # Beyond that, FP8 has only NaN.
        entries[slots[module.window]] = new.to(entries.dtype)
    if not torch.compiler.is_compiling():
        return Current.attend(int(module.layer_number), queries)[None], None
    # Asking gives large and small steps a compilation each, tuned for its own size.
    large = bool(queries.shape[0] > SMALL_STEP_TOKENS)
    return _opaque_attend(module.layer_number, queries, entries, large)[None], None


# The number is a tensor, so that all layers of one shape share one compilation. The entries are
# named so that they are written first.
@torch.library.custom_op("inferdyno::attend", mutates_args=())
def _opaque_attend(number: Tensor, queries: Tensor, entries: Tensor, large: bool) -> Tensor:
    return Current.attend(int(number), queries.contiguous())


@_opaque_attend.register_fake
def _(number: Tensor, queries: Tensor, entries: Tensor, large: bool) -> Tensor:
    return queries.new_empty(queries.shape)
