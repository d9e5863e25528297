"""Attention over a paged cache, in Triton.

PyTorch's own kernels would need each sequence's keys gathered first, which a CUDA graph cannot
do for lengths that change, and its flash kernels stop at a head size of 256.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def _let_the_next_start(overlaps: tl.constexpr):
    if overlaps:
        gdc_launch_dependents()


@triton.jit
def _wait_for_the_last(overlaps: tl.constexpr):
    """With `overlaps`, the last kernel may be running until here, so its work cannot be used."""
    if overlaps:
        gdc_wait()


# Each specialisation would be compiled on first use, in the middle of a request.
@triton.jit(
    do_not_specialize=["span_stride", "tiles", "splits"], do_not_specialize_on_alignment=["spans"]
)
def attend(
    queries, entries, table, spans, outputs, weights,
    span_stride, table_stride, tiles, splits, scale_in_bits,
    kv_heads: tl.constexpr, group: tl.constexpr, size: tl.constexpr, width: tl.constexpr,
    window: tl.constexpr, page_size: tl.constexpr, tile_rows: tl.constexpr,
    tile_keys: tl.constexpr, is_split: tl.constexpr, overlaps: tl.constexpr,
):  # fmt: skip
    """One program takes a few tokens of one span, with all the heads that share one key head.

    With `is_split` it takes only a share of their keys, and `merge` joins the shares.
    """
    _let_the_next_start(overlaps)
    span, kv_head, split = spans + tl.program_id(0) // tiles, tl.program_id(1), tl.program_id(2)
    # The last tokens have the most keys, so they start first.
    first = (tiles - 1 - tl.program_id(0) % tiles) * (tile_rows // group)
    count = tl.minimum(tl.load(span + span_stride).to(tl.int32) - first, tile_rows // group)
    start = tl.load(span) + first
    pages = table + tl.load(span + 2 * span_stride) * table_stride
    position = tl.load(span + 3 * span_stride).to(tl.int32) + first
    _wait_for_the_last(overlaps)
    if count > 0:
        rows, dims = tl.arange(0, tile_rows), tl.arange(0, width)
        tokens = rows // group
        heads = (start + tokens) * (kv_heads * group) + kv_head * group + rows % group
        in_head = (dims < size)[None, :]
        live = (tokens < count)[:, None] & in_head
        query = tl.load(queries + heads[:, None] * size + dims[None, :], mask=live, other=0.0)
        if entries.dtype.element_ty.is_fp8() and query.dtype.is_bf16():
            # A card turns FP8 into float16 in one instruction, and into bfloat16 in three.
            query = tl.clamp(query.to(tl.float32), -65504.0, 65504.0).to(tl.float16)

        begin, end = position * 0, position + count
        if window > 0:
            begin = tl.maximum(0, position - window + 1)
        if is_split:
            share = tl.cdiv(tl.cdiv(end - begin, splits), tile_keys) * tile_keys
            begin += split * share
            end = tl.minimum(end, begin + share)

        highest = tl.full([tile_rows], -1e30, tl.float32)
        total = tl.zeros([tile_rows], tl.float32)
        mixed = tl.zeros([tile_rows, width], tl.float32)
        for offset in range(begin, end, tile_keys):
            places = offset + tl.arange(0, tile_keys)
            inside = places < end
            page = tl.load(pages + places // page_size, mask=inside, other=0)
            slots = page.to(tl.int64) * page_size + places % page_size
            keys_at = entries + (slots[:, None] * 2 * kv_heads + kv_head) * size + dims[None, :]
            wanted = inside[:, None] & in_head
            keys = tl.load(keys_at, mask=wanted, other=0.0)
            values = tl.load(keys_at + kv_heads * size, mask=wanted, other=0.0)
            scores = tl.dot(query, tl.trans(keys.to(query.dtype)), input_precision="ieee")

            distances = (position + tokens)[:, None] - places[None, :]
            visible = inside[None, :] & (distances >= 0)
            if window > 0:
                visible &= distances < window
            scores = tl.where(visible, scores * scale_in_bits, float("-inf"))
            new_highest = tl.maximum(highest, tl.max(scores, 1))
            fading = tl.exp2(highest - new_highest)
            shares = tl.exp2(scores - new_highest[:, None])
            highest, total = new_highest, total * fading + tl.sum(shares, 1)

            shares, values = shares.to(query.dtype), values.to(query.dtype)
            mixed = tl.dot(shares, values, mixed * fading[:, None], input_precision="ieee")

        total = tl.maximum(total, 1e-30)
        if is_split:
            heads = heads * splits + split
            tl.store(weights + heads, highest + tl.log2(total), mask=tokens < count)
        result = (mixed / total[:, None]).to(outputs.dtype.element_ty)
        tl.store(outputs + heads[:, None] * size + dims[None, :], result, mask=live)


@triton.jit(do_not_specialize=["splits"])
def merge(
    parts, weights, outputs, splits,
    size: tl.constexpr, most_splits: tl.constexpr, tile_dims: tl.constexpr, overlaps: tl.constexpr,
):  # fmt: skip
    """One program joins the shares of some dimensions of one token's one head."""
    _let_the_next_start(overlaps)
    _wait_for_the_last(overlaps)
    head = tl.program_id(0).to(tl.int64)
    dims = tl.program_id(1) * tile_dims + tl.arange(0, tile_dims)
    numbers = tl.arange(0, most_splits)
    own, used = head * splits + numbers, numbers < splits
    in_bits = tl.load(weights + own, mask=used, other=float("-inf"))
    shares = tl.exp2(in_bits - tl.max(in_bits, 0))
    wanted = used[:, None] & (dims < size)[None, :]
    values = tl.load(parts + own[:, None] * size + dims[None, :], mask=wanted, other=0.0)
    result = tl.sum(values * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(outputs + head * size + dims, result.to(outputs.dtype.element_ty), mask=dims < size)


@triton.jit
def multiply_row(
    row, weights, scales, outputs,
    height: tl.constexpr, size: tl.constexpr, width: tl.constexpr, tile_outputs: tl.constexpr,
    overlaps: tl.constexpr,
):  # fmt: skip
    """One program takes a few outputs. It reads their weights while the row is still being made."""
    own = tl.program_id(0).to(tl.int64) * tile_outputs + tl.arange(0, tile_outputs)
    dims = tl.arange(0, width)
    wanted = (own < height)[:, None] & (dims < size)[None, :]
    places = weights + own[:, None] * size + dims[None, :]
    tile = tl.load(places, mask=wanted, other=0.0, eviction_policy="evict_first")
    factors = 1.0 if scales is None else tl.load(scales + own, mask=own < height)
    _wait_for_the_last(overlaps)
    _let_the_next_start(overlaps)
    values = tl.load(row + dims[None, :], mask=(dims < size)[None, :], other=0.0)
    sums = tl.sum(tile.to(tl.float32) * values.to(tl.float32), 1) * factors
    tl.store(outputs + own, sums.to(outputs.dtype.element_ty), mask=own < height)
