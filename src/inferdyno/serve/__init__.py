"""The built-in PyTorch engine. The rest of inferdyno reaches it only over HTTP."""

from importlib.util import find_spec

from inferdyno.engines.builtin import Builtin
from inferdyno.errors import InputError
from inferdyno.spec import Settings


def serve(
    model: str,
    settings: Settings | None = None,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    name: str | None = None,
    max_queue: int = 4096,
    eager: bool = False,
) -> None:
    """Serve a hub id, a folder, or with random weights a config.json, until interrupted.

    With `eager`, a GPU runs without torch.compile and CUDA graphs.
    """
    settings = settings or Settings()
    for _, cause in Builtin().refused(settings):
        raise InputError(cause)
    for package in ("torch", "transformers", "accelerate", "aiohttp"):
        if find_spec(package) is None:
            raise InputError(f"the built-in engine needs {package}; {Builtin.install_hint}")
    from inferdyno.serve.main import run_server

    run_server(model, settings, host, port, name or model, max_queue, eager)
