"""An engine's ports, and the network of its own that can confine it."""

import random
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from inferdyno.engines.protocol import LOOPBACK
from inferdyno.errors import DeploymentError

_SCRIPT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("namespace.py")))
# Below those that the system hands out, one of which could be taken while an engine loads.
_PORTS = range(20_000, 32_000)
_TRIES = 100
_promised: set[int] = set()


@dataclass(frozen=True)
class Network:
    port: int = 0
    metrics_port: int = 0
    # Put before a command, it runs that inside. Empty for the machine's own network.
    entry: tuple[str, ...] = ()
    # Why the system did not allow one of its own.
    refusal: str | None = None


@contextmanager
def open_network(confine: bool) -> Iterator[Network]:
    with ExitStack() as stack:
        with _listen() as main, _listen() as metrics:
            ports = main.getsockname()[1], metrics.getsockname()[1]
            stack.callback(_promised.difference_update, ports)
            network = Network(*ports)
            if confine:
                network = _confined(ports, [main.fileno(), metrics.fileno()], stack)
        yield network


def _listen() -> socket.socket:
    for port in random.SystemRandom().sample(_PORTS, _TRIES):
        if port not in _promised:
            with suppress(OSError):
                listener = socket.create_server((LOOPBACK, port))
                _promised.add(port)
                return listener
    raise DeploymentError(f"no port could be opened on {LOOPBACK}")


def _confined(ports: tuple[int, int], listeners: list[int], stack: ExitStack) -> Network:
    if sys.platform != "linux":
        return Network(*ports, refusal="only Linux has network namespaces")
    holder = subprocess.Popen(
        [*_SCRIPT, "hold", *map(str, listeners)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=listeners,
        text=True,
        start_new_session=True,  # It must outlast a Ctrl-C, until the engine has stopped.
    )
    stack.enter_context(holder)
    assert holder.stdout
    if (answer := holder.stdout.readline().strip()) != "ready":
        holder.wait()
        return Network(*ports, refusal=f"this system allows no network namespace ({answer})")
    return Network(*ports, entry=(*_SCRIPT, "enter", str(holder.pid)))
