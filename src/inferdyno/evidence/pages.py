"""Unmeasured requests to a server."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from inferdyno.load.chunks import error_text
from inferdyno.load.route import Route
from inferdyno.redaction import Redactor

_MAX_PAGE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Page:
    status: int
    content: bytes

    def complaint(self, redact: Redactor) -> str:
        return " ".join(redact(error_text(self.content)).split())[:400]


class Pages:
    def __init__(self, route: Route) -> None:
        self.route = route
        self._client = httpx.Client(
            headers=route.headers,
            proxy=route.proxy,
            verify=route.tls_context() or False,  # For plain HTTP, skip loading certificates.
            trust_env=False,
            # An idle connection would hold up a server that takes one at a time.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def url_of(self, path: str) -> str:
        """`path` is from the server's root, where v1/ stands for wherever its API is."""
        if path.startswith("v1/"):
            return self.route.url_of(path.removeprefix("v1/"))
        url = f"{self.route.url.removesuffix('/v1')}/{path}".rstrip("/")
        return f"{url}{'&' if '?' in url else '?'}{self.route.query}" if self.route.query else url

    def fetch(self, path: str, timeout_s: float, body: Any = None) -> Page:
        """A POST if there is a body. Raises httpx.HTTPError."""
        method, content = "GET" if body is None else "POST", bytearray()
        deadline = time.monotonic() + timeout_s
        with self._client.stream(method, self.url_of(path), json=body, timeout=timeout_s) as reply:
            for piece in reply.iter_bytes():
                content += piece
                if len(content) > _MAX_PAGE_BYTES or time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the page does not end")
        return Page(reply.status_code, bytes(content))

    def get(self, path: str, timeout_s: float, body: Any = None) -> Page | None:
        """None if there was no answer."""
        with suppress(httpx.HTTPError):
            return self.fetch(path, timeout_s, body)
        return None

    def content(self, path: str, timeout_s: float, body: Any = None) -> bytes | None:
        """None unless all went well."""
        page = self.get(path, timeout_s, body)
        return page.content if page and page.status == 200 else None
