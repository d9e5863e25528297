"""Starting the server: the model in this thread, and HTTP in another."""

import asyncio
import gc
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from inferdyno.errors import InputError
from inferdyno.serve.app import make_app
from inferdyno.serve.assembly import assemble
from inferdyno.serve.generation import Generator
from inferdyno.serve.loading import read_config
from inferdyno.serve.options import resolve
from inferdyno.serve.text import load_tokenizer
from inferdyno.spec import Settings

_BACKLOG = 4096
# The model's thread waits this long for the other to let go of Python, at worst.
_SWITCH_INTERVAL_S = 0.0005


def run_server(
    source: str, settings: Settings, host: str, port: int, name: str, max_queue: int, eager: bool
) -> None:
    with _reserve(host, port) as listener:
        options, config = resolve(settings), read_config(source)
        vocabulary = config.get_text_config().vocab_size
        tokenizer = load_tokenizer(source, vocabulary, bool(settings.random_weights))
        assembled = assemble(source, config, options, eager)
        generator = Generator(assembled.engine, tokenizer, name, max_queue)
        with _unhindered(), _serving(make_app(assembled, generator, name), listener) as loop:
            facts = ", ".join(f"{k} {v}" for k, v in assembled.facts.items() if v is not None)
            address = f"[{host}]" if ":" in host else host
            url = f"http://{address}:{listener.getsockname()[1]}"
            print(f"{facts}\nServing {name} at {url}", file=sys.stderr, flush=True)
            assembled.engine.run(lambda each: loop.call_soon_threadsafe(generator.deliver, each))


@contextmanager
def _unhindered() -> Iterator[None]:
    usual_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # A full collection over transformers' million objects would stall every answer.
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual_interval_s)


def _reserve(host: str, port: int) -> socket.socket:
    """Before loading, so that a port in use is known at once. It listens only afterwards."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host}:{port}: {error}") from None
    return listener


@contextmanager
def _serving(app: web.Application, listener: socket.socket) -> Iterator[asyncio.AbstractEventLoop]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()

    try:
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
