"""Putting an engine together."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from inferdyno.serve import graphs
from inferdyno.serve.attention import survey_layers, take_over_attention
from inferdyno.serve.cache import Cache
from inferdyno.serve.card import Card
from inferdyno.serve.engine import Engine
from inferdyno.serve.gathered import GatheredAttention
from inferdyno.serve.linear import product_for, replace_products
from inferdyno.serve.loading import Model, load_model
from inferdyno.serve.options import Options
from inferdyno.serve.runner import Backend, Runner
from inferdyno.serve.scheduler import Scheduler
from inferdyno.serve.sizing import size_cache


@dataclass(frozen=True)
class Assembled:
    engine: Engine
    # What it settled on, under the names of the neutral settings.
    facts: dict[str, Any]


@torch.inference_mode()
def assemble(source: str, config: Any, options: Options, eager: bool) -> Assembled:
    settings = options.settings
    if settings.threads:
        torch.set_num_threads(settings.threads)
    model = _with_own_products(load_model(source, config, options), settings.quantization)
    shapes = survey_layers(model, options.device)
    size = size_cache(model, shapes, options)
    cache = Cache(shapes, size, options)
    take_over_attention(model, cache.entries)
    runner, began = Runner(model, cache, _backend(cache, options), options), time.monotonic()
    if compiled := options.on_gpu and not eager:
        graphs.compile_layers(runner)
    if options.on_gpu:
        graphs.warm_up(runner)
    if compiled:
        runner.replay = graphs.Graphs(runner).replay
    prefix_caching = settings.prefix_caching is not False
    limits = options.max_sequences, options.max_batched_tokens
    scheduler = Scheduler(cache.pools, *limits, options.guesses, prefix_caching)
    dtype = str(options.dtype).removeprefix("torch.")
    facts = {
        "device": options.device.type,
        "dtype": dtype,
        "quantization": settings.quantization or "none",
        "random_weights": bool(settings.random_weights),
        "kv_cache": settings.kv_cache or dtype,
        "prefix_caching": prefix_caching,
        "speculation": "ngram" if options.guesses else "none",
        "context": size.context,
        "kv_cache_tokens": size.tokens,
        "max_sequences": options.max_sequences,
        "max_batched_tokens": options.max_batched_tokens,
        "threads": torch.get_num_threads(),
        "kernels": "Triton paged attention" if options.on_gpu else "gathered attention",
        "compile_s": round(time.monotonic() - began, 2) if options.on_gpu else None,
    }
    return Assembled(Engine(runner, scheduler), facts)


def _with_own_products(model: Model, quantization: str | None) -> Model:
    replace_products(model.decoder.layers, quantization)
    # Four bits are too few to rank a whole vocabulary, and a GPU has no quick kernel for int8.
    weight = model.head.get_parameter("weight").data
    for_head = "int8" if quantization == "int4" else quantization
    for_head = None if for_head == "int8" and weight.is_cuda else for_head
    return replace(model, head=product_for(weight, for_head))


def _backend(cache: Cache, options: Options) -> Backend:
    if not options.on_gpu:
        return partial(GatheredAttention, cache)
    from inferdyno.serve.paged import PagedAttention  # Triton comes only with CUDA builds.

    return partial(PagedAttention, cache, short_length=options.short_length, card=Card.current())
