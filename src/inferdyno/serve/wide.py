"""Attention for long chunks of a prompt, on heads that are too wide for one kernel to do well.

Such a head's running sums fill the registers, which leaves small tiles. But it does so much
arithmetic for each score that writing the scores out, between two plain products, costs little.
"""

import math

import torch
from torch import Tensor
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from inferdyno.serve import wide_kernels
from inferdyno.serve.attention import LayerShape
from inferdyno.serve.sizing import SCORES_AT_ONCE

_ROWS, _KEYS, _DIMS, _DEPTH = 128, 128, 256, 64
_WEIGHING = {"num_warps": 4, "num_stages": 3}
_MIXING = {"num_warps": 8, "num_stages": 4}


def attend_widely(queries: Tensor, entries: Tensor, shape: LayerShape, outputs: Tensor) -> None:
    """`entries` are a sequence's from its start, and `queries` those of its last tokens."""
    group, position = shape.heads // shape.kv_heads, len(entries) - len(queries)
    # Always of one size, so that the allocator hands out the same memory again.
    scratch = queries.new_empty(SCORES_AT_ONCE)
    most_rows = SCORES_AT_ONCE // (cdiv(len(entries), _KEYS) * _KEYS)
    at_once = max(1, 2 ** int(math.log2(most_rows)) // group)
    for kv_head in range(shape.kv_heads):
        for first in range(0, len(queries), at_once):
            own = slice(first, first + at_once), slice(kv_head * group, (kv_head + 1) * group)
            keys, values = entries[: position + first + at_once, :, kv_head].unbind(1)
            outputs[own] = _attend(queries[own], keys, values, shape.scale, scratch)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, scratch: Tensor) -> Tensor:
    (tokens, group, size), tiled = queries.shape, TensorDescriptor.from_tensor
    rows, position = queries.contiguous().view(-1, size), len(keys) - tokens
    row_tiles, key_tiles = cdiv(len(rows), _ROWS), cdiv(len(keys), _KEYS)
    shares = scratch[: len(rows) * key_tiles * _KEYS].view(len(rows), -1)
    tops, totals = rows.new_empty((2, key_tiles, row_tiles * _ROWS), dtype=torch.float32)
    outputs = torch.empty_like(rows)
    wide_kernels.weigh[row_tiles, key_tiles](
        tiled(rows, [_ROWS, _DEPTH]), tiled(keys, [_KEYS, _DEPTH]), tiled(shares, [_ROWS, _KEYS]),
        tops, totals, position, tops.stride(0), scale * math.log2(math.e), group, size, **_WEIGHING,
    )  # fmt: skip
    wide_kernels.mix[cdiv(size, _DIMS), row_tiles](
        tiled(shares, [_ROWS, _DEPTH]), tiled(values, [_DEPTH, _DIMS]),
        tiled(outputs, [_ROWS, _DIMS]), tops, totals, position, len(keys), tops.stride(0),
        group, _KEYS, **_MIXING,
    )  # fmt: skip
    return outputs.view(queries.shape)
