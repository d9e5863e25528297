"""Attention on a GPU: how a step's spans are shared out among the kernel's programs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from inferdyno.errors import InputError
from inferdyno.serve import kernels
from inferdyno.serve.attention import LayerShape
from inferdyno.serve.batch import SPANS, Batch, Span
from inferdyno.serve.cache import Cache
from inferdyno.serve.card import Card, overlapping
from inferdyno.serve.sequence import PAGE
from inferdyno.serve.wide import attend_widely

# The smallest side that a matrix instruction takes.
_SMALLEST_TILE = 16
_MOST_SPLITS = 128
_MERGED_DIMS = 64
# Of the running sums of one program, in float32: half the registers of its eight warps.
_MOST_SUMS = 2**15
# What two products need of a card, and the shortest span that repays launching them for it alone.
_WIDE_SHARED_BYTES, _WIDE_TOKENS = 200 * 2**10, 256


@dataclass(frozen=True)
class Tiling:
    width: int
    rows: int
    keys: int
    warps: int
    stages: int


def tiling_for(
    shape: LayerShape, itemsize: int, short: bool, card: Card, converted: bool
) -> Tiling:
    """The largest tiles whose queries, and two rounds of keys and values, fit shared memory.

    `converted` says that the cache holds another type than the queries.
    """
    width = max(_SMALLEST_TILE, next_power_of_2(shape.head_size))
    fewest_rows = max(_SMALLEST_TILE, next_power_of_2(shape.heads // shape.kv_heads))
    rows, keys = fewest_rows if short else max(fewest_rows, min(128, _MOST_SUMS // width)), 64
    # The rest is for scores and page numbers.
    vectors = 0.9 * card.shared_bytes / (width * itemsize)
    while rows + 4 * keys > vectors and (keys > _SMALLEST_TILE or rows > fewest_rows):
        if rows > max(fewest_rows, 2 * keys) or keys == _SMALLEST_TILE:
            rows //= 2
        else:
            keys //= 2
    if (rows + 2 * keys) * width * itemsize > card.shared_bytes:
        raise InputError(f"--dtype: heads of {shape.head_size} are too large for this GPU in it")
    # Keys are converted in registers, which the widest heads' sums would nearly fill.
    if converted and shape.is_wide and rows * width >= _MOST_SUMS:
        rows = max(fewest_rows, rows // 2)
    warps = 8 if rows * width >= _MOST_SUMS // 4 else 4
    return Tiling(width, rows, keys, warps, stages=3 if rows + 4 * keys <= vectors else 1)


class PagedAttention:
    def __init__(self, cache: Cache, batch: Batch, short_length: int, card: Card) -> None:
        self._cache, self._batch = cache, batch
        self._short_length, self._card = short_length, card

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        batch, outputs = self._batch, torch.empty_like(queries)
        if batch.short_spans:
            spans = batch.array[SPANS:, : batch.short_spans]
            self._launch(layer, queries, outputs, spans, self._short_length, short=True)
        long = batch.spans[batch.short_spans :]
        while long and self._suits_two_products(layer, queries, long[-1]):
            self._attend_widely(layer, queries, outputs, long.pop())
        if long:
            spans = batch.array[SPANS:, batch.short_spans : batch.short_spans + len(long)]
            self._launch(layer, queries, outputs, spans, max(s.length for s in long), short=False)
        return outputs

    def _suits_two_products(self, layer: int, queries: Tensor, span: Span) -> bool:
        shape = self._cache.shapes[layer]
        has_room = self._card.shared_bytes >= _WIDE_SHARED_BYTES and queries.itemsize == 2
        return has_room and shape.is_wide and not shape.window and span.length >= _WIDE_TOKENS

    def _attend_widely(self, layer: int, queries: Tensor, outputs: Tensor, span: Span) -> None:
        cache, own = self._cache, slice(span.start, span.start + span.length)
        places = torch.arange(span.position + span.length, device=queries.device)
        entries = cache.read(layer, cache.slots_of(None, span.lane, places)).to(queries.dtype)
        attend_widely(queries[own], entries, cache.shapes[layer], outputs[own])

    def _launch(
        self, layer: int, queries: Tensor, outputs: Tensor, spans: Tensor, length: int, short: bool
    ) -> None:
        cache, shape = self._cache, self._cache.shapes[layer]
        converted = cache.entries[layer].dtype != queries.dtype
        tiling = tiling_for(shape, queries.itemsize, short, self._card, converted)
        group, table = shape.heads // shape.kv_heads, cache.tables[shape.window]
        tiles, splits = cdiv(length, tiling.rows // group), 1
        most_keys = min(shape.window or cache.context, cache.context)
        most_splits = min(cdiv(most_keys, tiling.keys), _MOST_SPLITS)
        if short:
            # A few sequences would leave most of the GPU idle, so each one's keys are shared out.
            idle = 2 * self._card.processors // (spans.shape[1] * shape.kv_heads)
            splits = max(1, min(idle, most_splits))
        heads = self._batch.short_tokens * shape.heads
        parts, weights = outputs, outputs
        if splits > 1:
            parts = queries.new_empty((heads, splits, shape.head_size), dtype=torch.float32)
            weights = parts.new_empty((heads, splits))
        kernels.attend[spans.shape[1] * tiles, shape.kv_heads, splits](
            queries, cache.entries[layer], table, spans, parts, weights,
            spans.stride(0), table.stride(0), tiles, splits, shape.scale * math.log2(math.e),
            kv_heads=shape.kv_heads, group=group, size=shape.head_size,
            width=tiling.width, window=shape.window or 0,
            page_size=PAGE, tile_rows=tiling.rows, tile_keys=tiling.keys, is_split=splits > 1,
            num_warps=tiling.warps, num_stages=tiling.stages, **overlapping(queries.device),
        )  # fmt: skip
        if splits > 1:
            kernels.merge[heads, cdiv(shape.head_size, _MERGED_DIMS)](
                parts, weights, outputs, splits,
                size=shape.head_size, most_splits=next_power_of_2(most_splits),
                tile_dims=_MERGED_DIMS, **overlapping(queries.device),
            )  # fmt: skip
