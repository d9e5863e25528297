"""Waiting on many sockets: bare epoll on Linux, the standard selector elsewhere."""

import select
import selectors
from typing import Protocol

# The values of EPOLLIN and EPOLLOUT.
READ, WRITE = 1, 4


class Poller(Protocol):
    def register(self, fd: int, eventmask: int, /) -> None: ...
    def modify(self, fd: int, eventmask: int, /) -> None: ...
    def unregister(self, fd: int, /) -> None: ...
    def poll(self, timeout_s: float, most: int, /) -> list[tuple[int, int]]: ...
    def close(self) -> None: ...


class PortablePoller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()

    def register(self, fd: int, eventmask: int, /) -> None:
        self._selector.register(fd, _selector_mask(eventmask))

    def modify(self, fd: int, eventmask: int, /) -> None:
        self._selector.modify(fd, _selector_mask(eventmask))

    def unregister(self, fd: int, /) -> None:
        self._selector.unregister(fd)

    def poll(self, timeout_s: float, most: int, /) -> list[tuple[int, int]]:
        return [
            (
                key.fd,
                (mask & selectors.EVENT_READ and READ) | (mask & selectors.EVENT_WRITE and WRITE),
            )
            for key, mask in self._selector.select(timeout_s)
        ]

    def close(self) -> None:
        self._selector.close()


def open_poller() -> Poller:
    return select.epoll() if hasattr(select, "epoll") else PortablePoller()


def _selector_mask(eventmask: int) -> int:
    return selectors.EVENT_READ | (selectors.EVENT_WRITE if eventmask & WRITE else 0)
