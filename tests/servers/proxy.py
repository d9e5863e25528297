"""A proxy that sends everything to one port on loopback, whatever name was asked for."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Proxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port, refuse=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream_port, self.refuse = upstream_port, refuse
        self.heads = []
        self.address = f"127.0.0.1:{self.server_address[1]}"


class Handler(BaseRequestHandler):
    def handle(self):
        client, first = self.request, self.request.recv(65536)
        self.server.heads.append(first.partition(b"\r\n\r\n")[0].decode())
        if self.server.refuse:
            client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            if first.startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                upstream.sendall(first)
            threading.Thread(target=relay, args=(upstream, client), daemon=True).start()
            relay(client, upstream)


def relay(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
