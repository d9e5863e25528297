"""Attention as two matrix products, in Triton. A row is one head of one token."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["position"])
def weigh(
    queries, keys, shares, tops, totals, position, stride, scale_in_bits,
    group: tl.constexpr, size: tl.constexpr,
):  # fmt: skip
    """One program gives some rows' shares of some keys, as fractions of 2 to their `tops`."""
    tile_rows: tl.constexpr = shares.block_shape[0]
    tile_keys: tl.constexpr = shares.block_shape[1]
    row, key = tl.program_id(0) * tile_rows, tl.program_id(1) * tile_keys
    if key <= position + (row + tile_rows - 1) // group:
        scores = tl.zeros([tile_rows, tile_keys], tl.float32)
        for dim in range(0, size, keys.block_shape[1]):
            scores = tl.dot(queries.load([row, dim]), keys.load([key, dim]).T, scores)
        rows = row + tl.arange(0, tile_rows)
        if key + tile_keys > position + row // group:
            visible = key + tl.arange(0, tile_keys)[None, :] <= position + rows[:, None] // group
            scores = tl.where(visible, scores, float("-inf"))
        # A whole number, so that `mix` rescales the shares without rounding them again.
        top = tl.ceil(tl.maximum(tl.max(scores, 1) * scale_in_bits, -1e30))
        own = tl.exp2(scores * scale_in_bits - top[:, None])
        shares.store([row, key], own.to(shares.dtype))
        tl.store(tops + tl.program_id(1) * stride + rows, top)
        tl.store(totals + tl.program_id(1) * stride + rows, tl.sum(own, 1))


@triton.jit(do_not_specialize=["position", "length"])
def mix(
    shares, values, outputs, tops, totals, position, length, stride,
    group: tl.constexpr, keys_a_top: tl.constexpr,
):  # fmt: skip
    """One program sums some dimensions of the values for some rows."""
    tile_rows: tl.constexpr = outputs.block_shape[0]
    tile_dims: tl.constexpr = outputs.block_shape[1]
    # The last rows have the most keys, so they start first.
    row = (tl.num_programs(1) - 1 - tl.program_id(1)) * tile_rows
    rows, dim = row + tl.arange(0, tile_rows), tl.program_id(0) * tile_dims
    end = tl.minimum(length, position + (row + tile_rows - 1) // group + 1)

    highest = tl.full([tile_rows], -1e30, tl.float32)
    total = tl.zeros([tile_rows], tl.float32)
    for first in range(0, tl.cdiv(end, keys_a_top), 32):
        numbers = first + tl.arange(0, 32)[:, None]
        places, wanted = numbers * stride + rows[None, :], numbers * keys_a_top < end
        top = tl.load(tops + places, mask=wanted, other=-1e30)
        new_highest = tl.maximum(highest, tl.max(top, 0))
        parts = tl.load(totals + places, mask=wanted, other=0.0) * tl.exp2(top - new_highest)
        highest, total = new_highest, total * tl.exp2(highest - new_highest) + tl.sum(parts, 0)

    mixed = tl.zeros([tile_rows, tile_dims], tl.float32)
    for key in range(0, end, values.block_shape[0]):
        fading = tl.exp2(tl.load(tops + key // keys_a_top * stride + rows) - highest)
        own = shares.load([row, key]) * fading.to(shares.dtype)[:, None]
        mixed = tl.dot(own, values.load([key, dim]), mixed)
    outputs.store([row, dim], (mixed / total[:, None]).to(outputs.dtype))
