"""Attention on a GPU: how a step's spans are shared out among the kernel's programs."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from inferdyno.serve import kernels
from inferdyno.serve.attention import LayerShape
from inferdyno.serve.batch import SPANS, Batch
from inferdyno.serve.cache import Cache
from inferdyno.serve.sequence import PAGE

# The smallest side that a matrix instruction takes.
_SMALLEST_TILE = 16
_MOST_SPLITS = 128
_MERGED_DIMS = 64
# Of the running sums of one program, in float32: half the registers of its eight warps.
_MOST_SUMS = 2**15


@dataclass(frozen=True)
class Card:
    processors: int
    shared_bytes: int

    @classmethod
    def current(cls) -> "Card":
        told: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
        return cls(told.multi_processor_count, told.shared_memory_per_block_optin)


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
    # Keys are converted in registers, which the widest heads' sums have nearly filled.
    if converted and width > 256 and rows * width >= _MOST_SUMS:
        keys = _SMALLEST_TILE
    warps = 8 if rows * width >= _MOST_SUMS // 4 else 4
    return Tiling(width, rows, keys, warps, stages=2 if rows + 4 * keys <= vectors else 1)


class PagedAttention:
    def __init__(self, cache: Cache, batch: Batch, short_length: int, card: Card) -> None:
        self._cache, self._batch = cache, batch
        self._short_length, self._card = short_length, card

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        batch, outputs = self._batch, torch.empty_like(queries)
        if batch.short_spans:
            spans = batch.array[SPANS:, : batch.short_spans]
            self._launch(layer, queries, outputs, spans, self._short_length, short=True)
        if long := batch.spans[batch.short_spans :]:
            spans = batch.array[SPANS:, batch.short_spans : len(batch.spans)]
            self._launch(layer, queries, outputs, spans, max(s.length for s in long), short=False)
        return outputs

    def _launch(
        self, layer: int, queries: Tensor, outputs: Tensor, spans: Tensor, length: int, short: bool
    ) -> None:
        cache, shape = self._cache, self._cache.shapes[layer]
        converted = cache.entries[layer].dtype != queries.dtype
        tiling = tiling_for(shape, queries.itemsize, short, self._card, converted)
        group, table = shape.heads // shape.kv_heads, cache.tables[shape.window]
        tiles, splits = cdiv(length, tiling.rows // group), 1
        if short:
            # A few sequences would leave most of the GPU idle, so each one's keys are shared out.
            idle = 2 * self._card.processors // (spans.shape[1] * shape.kv_heads)
            useful = cdiv(min(shape.window or cache.context, cache.context), tiling.keys)
            splits = max(1, min(idle, useful, _MOST_SPLITS))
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
            num_warps=tiling.warps, num_stages=tiling.stages,
        )  # fmt: skip
        if splits > 1:
            kernels.merge[heads, cdiv(shape.head_size, _MERGED_DIMS)](
                parts, weights, outputs, splits,
                size=shape.head_size, most_splits=_MOST_SPLITS, tile_dims=_MERGED_DIMS,
            )  # fmt: skip
