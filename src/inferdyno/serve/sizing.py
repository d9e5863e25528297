"""How many pages each window gets, and how long a request may be."""

from bisect import bisect
from collections import Counter
from dataclasses import dataclass

import psutil
import torch

from inferdyno.errors import InputError
from inferdyno.serve.attention import SMALL_STEP_TOKENS, LayerShape
from inferdyno.serve.loading import Model
from inferdyno.serve.options import Options
from inferdyno.serve.pages import pages_for, pages_of_window
from inferdyno.serve.sequence import PAGE

_GIB = 2**30
_GPU_MEMORY_SHARE = 0.9
_CPU_CACHE_BYTES = 4 * _GIB
# Memory is split among the windows as requests of this length would use it.
_LONG_REQUEST_TOKENS = 8192
# Of attention on wide heads, in 16 bits.
SCORES_AT_ONCE = 2**30


@dataclass(frozen=True)
class CacheSize:
    # For each window, or None for the layers that have none.
    pages: dict[int | None, int]
    # The room for all requests together, were they all long.
    tokens: int
    context: int


def size_cache(model: Model, shapes: list[LayerShape], options: Options) -> CacheSize:
    settings, longest = options.settings, model.config.max_position_embeddings
    if (settings.context or 0) > longest:
        raise InputError(f"--context: the model has positions for only {longest:,} tokens")
    page_bytes: Counter[int | None] = Counter()
    for number, shape in enumerate(shapes):
        numbers = 2 * PAGE * shape.kv_heads * shape.head_size * (shape.source == number)
        page_bytes[shape.window] += numbers * options.cache_dtype.itemsize
    usual = min(settings.context or longest, _LONG_REQUEST_TOKENS)

    def pages_at(tokens: int) -> dict[int | None, int]:
        return {
            w: pages_of_window(tokens, w, usual, options.max_batched_tokens) for w in page_bytes
        }

    def fits(tokens: int) -> bool:
        return sum(page_bytes[window] * n for window, n in pages_at(tokens).items()) <= room

    room = _room_in_bytes(model, shapes, options)
    if settings.kv_cache_tokens and not fits(settings.kv_cache_tokens):
        raise InputError(f"--kv-cache-tokens: there is only {room / _GIB:.1f} GiB for the cache")
    # Beyond what can run at once, room serves the prefix cache.
    ample = range(1, 4 * options.max_sequences * pages_for(settings.context or longest) + 1)
    tokens = settings.kv_cache_tokens or PAGE * bisect(
        ample, False, key=lambda n: not fits(n * PAGE)
    )
    if tokens < (settings.context or PAGE):
        limit = "--kv-cache-tokens" if settings.kv_cache_tokens else "--memory-share"
        raise InputError(
            f"the cache has room for {tokens:,} tokens, and one request needs "
            f"{settings.context or PAGE:,}; raise {limit}"
            + ", or lower --context"
            * bool(settings.context)
        )
    return CacheSize(pages_at(tokens), tokens, settings.context or min(longest, tokens))


def _room_in_bytes(model: Model, shapes: list[LayerShape], options: Options) -> float:
    share, config = options.settings.memory_share, model.config
    # An estimate, in float32: a step's widest layers, its logits, and the allocator's slack.
    widths = 4 * config.intermediate_size + 8 * config.hidden_size
    rows = max(SMALL_STEP_TOKENS, options.max_sequences * options.short_length)
    working = 4 * (options.max_batched_tokens * widths + 4 * rows * config.vocab_size)
    if options.on_gpu:
        working += 2 * SCORES_AT_ONCE * any(shape.is_wide for shape in shapes)
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        return (share or _GPU_MEMORY_SHARE) * total - (total - free) - working
    memory = psutil.virtual_memory()
    if share:
        return float(share * memory.total - psutil.Process().memory_info().rss - working)
    return memory.available if options.settings.kv_cache_tokens else _CPU_CACHE_BYTES
