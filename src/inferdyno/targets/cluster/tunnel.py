"""TCP connections over one program's input and output. This file is also that program.

Pages and metrics reach the engine this way, so that they need no port-forward and no other rights.
"""

import itertools
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

# A connection's number, what happened to it, and the length of what follows.
_HEADER = struct.Struct(">IBI")
_OPEN, _DATA, _CLOSE = range(3)
_CONNECT_TIMEOUT_S = 10


class _End:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sockets: dict[int, socket.socket] = {}
        self._sending = threading.Lock()

    def open(self, number: int, connection: socket.socket, address: str) -> None:
        self._sockets[number] = connection
        self._send(number, _OPEN, address.encode())
        _in_background(self._pump, number, connection)

    def serve(self) -> None:
        with suppress(OSError, ValueError):
            while len(header := self._incoming.read(_HEADER.size)) == _HEADER.size:
                number, kind, length = _HEADER.unpack(header)
                self._handle(number, kind, self._incoming.read(length))
        for number in list(self._sockets):
            self._handle(number, _CLOSE, b"")

    def _handle(self, number: int, kind: int, data: bytes) -> None:
        try:
            if kind == _OPEN:
                host, _, port = data.decode().rpartition(":")
                connection = socket.create_connection((host, int(port)), _CONNECT_TIMEOUT_S)
                connection.settimeout(None)
                self._sockets[number] = connection
                _in_background(self._pump, number, connection)
            elif kind == _DATA:
                self._sockets[number].sendall(data)
            else:
                self._sockets.pop(number).shutdown(socket.SHUT_RDWR)
        except KeyError:
            return
        except OSError:
            self._send(number, _CLOSE)

    def _pump(self, number: int, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := connection.recv(2**16):
                self._send(number, _DATA, data)
        self._sockets.pop(number, None)
        self._send(number, _CLOSE)

    def _send(self, number: int, kind: int, data: bytes = b"") -> None:
        with self._sending, suppress(OSError, ValueError):
            self._outgoing.write(_HEADER.pack(number, kind, len(data)) + data)
            self._outgoing.flush()


class Tunnel:
    """`command` runs this file at the far end. It is run again if the line drops."""

    def __init__(self, command: list[str]) -> None:
        self._command, self._numbers = command, itertools.count()
        self._listeners: list[socket.socket] = []
        self._dialling = threading.Lock()
        self._process, self._end = self._dial()

    def forward(self, host: str, port: int) -> int:
        """A port on this machine's loopback that leads there."""
        self._listeners.append(listener := socket.create_server(("127.0.0.1", 0), backlog=1024))
        _in_background(self._accept, listener, f"{host}:{port}")
        return int(listener.getsockname()[1])

    def close(self) -> None:
        for listener in self._listeners:
            with suppress(OSError), listener:
                listener.shutdown(socket.SHUT_RDWR)
        with self._dialling, suppress(OSError), self._process:
            self._process.kill()

    def _dial(self) -> tuple[subprocess.Popen[bytes], _End]:
        process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdout and process.stdin
        _in_background((end := _End(process.stdout, process.stdin)).serve)
        return process, end

    def _accept(self, listener: socket.socket, address: str) -> None:
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                with self._dialling:
                    if self._process.poll() is not None:
                        self._process, self._end = self._dial()
                    self._end.open(next(self._numbers), connection, address)


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


if __name__ == "__main__":
    _End(sys.stdin.buffer, sys.stdout.buffer).serve()
