"""The server's routes, and the pages on which it tells of itself."""

import time
from collections.abc import Callable
from dataclasses import asdict

import torch
import transformers
from aiohttp import web
from aiohttp.typedefs import Handler

from inferdyno.errors import InputError
from inferdyno.serve.answers import Json
from inferdyno.serve.assembly import Assembled
from inferdyno.serve.generation import Generator, json_reply, refusal
from inferdyno.serve.scheduler import Scheduler
from inferdyno.version import VERSION

_MAX_BODY_BYTES = 16 * 2**20


def make_app(assembled: Assembled, generator: Generator, name: str) -> web.Application:
    engine, facts = assembled.engine, assembled.facts
    version = f"{VERSION}, with torch {torch.__version__}, transformers {transformers.__version__}"
    card = {
        "id": name, "object": "model", "created": int(time.time()), "owned_by": "inferdyno",
        "max_model_len": facts["context"],
    }  # fmt: skip

    def reset() -> Json:
        engine.forget_prefixes()
        return {"success": True}

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(text=_metrics_page(engine.scheduler))

    app = web.Application(middlewares=[_refusing], client_max_size=_MAX_BODY_BYTES)
    app.add_routes([
        web.post("/v1/chat/completions", generator.chat),
        web.post("/v1/completions", generator.complete),
        web.post("/tokenize", generator.tokenize),
        web.post("/reset_prefix_cache", _page(reset)),
        web.get("/v1/models", _page(lambda: {"object": "list", "data": [card]})),
        web.get("/health", _page(lambda: {"status": "ok"})),
        web.get("/info", _page(lambda: {"version": version, **facts})),
        web.get("/metrics", metrics),
    ])  # fmt: skip
    return app


def _page(content: Callable[[], Json]) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return json_reply(content())

    return handle


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return refusal(400, str(error))
    except web.HTTPRequestEntityTooLarge:
        return refusal(400, f"the request is larger than the limit of {_MAX_BODY_BYTES >> 20} MiB")
    except web.HTTPClientError as error:
        return refusal(error.status, f"{request.method} {request.path}: {error.reason}")


def _metrics_page(scheduler: Scheduler) -> str:
    gauges = {
        "requests_running": len(scheduler.running),
        "requests_waiting": len(scheduler.waiting),
        "kv_cache_usage": max(1 - pool.free / pool.capacity for pool in scheduler.pools),
    }
    counters = {f"{name}_total": value for name, value in asdict(scheduler.counters).items()}
    return "".join(
        f"# TYPE inferdyno:{name} {kind}\ninferdyno:{name} {value}\n"
        for kind, values in (("gauge", gauges), ("counter", counters))
        for name, value in values.items()
    )
