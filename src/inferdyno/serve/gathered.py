"""Attention on a CPU: gather each sequence's keys and values, and call PyTorch's own kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from inferdyno.serve.batch import Batch, Span
from inferdyno.serve.cache import Cache

# What one call gathers should stay in the processor's cache, and be mostly real keys.
_KEYS_A_BUNDLE, _MOST_PADDING = 8192, 256
# The kernel skips no masked score, so a prompt is taken in pieces that each see only so far.
_TOKENS_A_PIECE = 128


@dataclass(frozen=True)
class _Bundle:
    """Spans with equally many tokens, and about as many keys."""

    spans: int
    rows: Tensor | slice
    slots: Tensor
    # Added to the scores, by (span, 1, token, key). None where plain causality is enough.
    mask: Tensor | None


class GatheredAttention:
    def __init__(self, cache: Cache, batch: Batch) -> None:
        self._cache = cache
        pieces = [piece for span in batch.spans for piece in _pieces(span)]
        self._bundles = {
            window: [_bundle(cache, window, spans) for spans in _alike(pieces, window)]
            for window in cache.tables
        }

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        shape, outputs = self._cache.shapes[layer], torch.empty_like(queries)
        for bundle in self._bundles[shape.window]:
            gathered = self._cache.read(layer, bundle.slots).to(queries.dtype)
            gathered = gathered.view(bundle.spans, -1, 2, shape.kv_heads, shape.head_size)
            keys, values = gathered.permute(2, 0, 3, 1, 4).unbind()
            own = queries[bundle.rows].view(bundle.spans, -1, shape.heads, shape.head_size)
            if own.shape[1] == 1:
                # The heads that share a key can pass for tokens, and the keys are read once.
                own = own.view(bundle.spans, shape.kv_heads, -1, shape.head_size)
                result = scaled_dot_product_attention(
                    own, keys, values, _as(bundle.mask, own), scale=shape.scale
                )
            else:
                result = scaled_dot_product_attention(
                    own.transpose(1, 2), keys, values, _as(bundle.mask, own),
                    is_causal=bundle.mask is None, scale=shape.scale, enable_gqa=True,
                ).transpose(1, 2)  # fmt: skip
            outputs[bundle.rows] = result.reshape(-1, *queries.shape[1:])
        return outputs


def _pieces(span: Span) -> Iterator[Span]:
    for done in range(0, span.length, _TOKENS_A_PIECE):
        length = min(_TOKENS_A_PIECE, span.length - done)
        yield Span(span.start + done, length, span.lane, span.position + done)


def _first_key(span: Span, window: int | None) -> int:
    return max(0, span.position - window + 1) if window else 0


def _keys(span: Span, window: int | None) -> int:
    return span.position + span.length - _first_key(span, window)


def _alike(spans: list[Span], window: int | None) -> list[list[Span]]:
    bundles: list[list[Span]] = []
    for span in sorted(spans, key=lambda each: (each.length, _keys(each, window))):
        last = bundles[-1] if bundles and bundles[-1][0].length == span.length else None
        keys = _keys(span, window)
        padding = (keys - _keys(last[0], window)) * span.length if last else 0
        if last and (len(last) + 1) * keys <= _KEYS_A_BUNDLE and padding <= _MOST_PADDING:
            last.append(span)
        else:
            bundles.append([span])
    return [sorted(bundle) for bundle in bundles]


def _bundle(cache: Cache, window: int | None, spans: list[Span]) -> _Bundle:
    starts, _, lanes, positions = torch.tensor(spans).T[:, :, None]
    tokens, most_keys = torch.arange(spans[0].length), max(_keys(each, window) for each in spans)
    keys = torch.tensor([[_first_key(span, window)] for span in spans]) + torch.arange(most_keys)
    # Padding repeats the last key, since an unwritten slot may hold NaN, which no mask hides.
    slots = cache.slots_of(window, lanes, keys.minimum(positions + tokens[-1]))
    distances = (positions + tokens)[:, :, None] - keys[:, None, :]
    hidden = (distances < 0) | (distances >= (window or cache.context))
    unmasked = not hidden.any() or (most_keys == len(tokens) <= (window or cache.context))
    mask = None if unmasked else torch.zeros(hidden.shape).masked_fill_(hidden, -torch.inf)[:, None]
    rows: Tensor | slice = (starts + tokens).flatten()
    if all(a.start + a.length == b.start for a, b in pairwise(spans)):
        rows = slice(spans[0].start, spans[-1].start + spans[-1].length)
    return _Bundle(len(spans), rows, slots.flatten(), mask)


def _as(mask: Tensor | None, queries: Tensor) -> Tensor | None:
    return None if mask is None else mask.to(queries.dtype)
