"""The way to a server: address, TLS, proxy and headers."""

import ipaddress
import re
import socket
import ssl
from base64 import b64encode
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import msgspec

from inferdyno.errors import InputError
from inferdyno.redaction import MASK, names_a_secret
from inferdyno.version import VERSION

_API_PATH = re.compile(r"/(chat/completions|completions|models)$")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "accept-encoding")
# Shorter header values, such as "true" or "gold", are not worth garbling messages for.
_SHORTEST_MASKED_HEADER = 8


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """Plain data, so that it can travel to a worker. Build it with `route_to`."""

    # Ends with the API's root, usually /v1.
    url: str
    query: str = ""
    headers: dict[str, str] = {}
    ca_bundle: str | None = None
    proxy: str | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_tls(self) -> bool:
        return self.url.startswith("https:")

    @property
    def public_proxy(self) -> str | None:
        return self.proxy and f"http://{urlsplit(self.proxy).netloc.rpartition('@')[2]}"

    def url_of(self, path: str) -> str:
        return f"{self.url}/{path}" + (f"?{self.query}" if self.query else "")

    def secrets(self) -> list[str]:
        found = [value for name, value in parse_qsl(self.query) if names_a_secret(name)]
        for name, value in (self.headers | self._proxy_headers()).items():
            if names_a_secret(name):
                found += [value, *value.split()[-1:]]  # With and without "Bearer".
            elif len(value) >= _SHORTEST_MASKED_HEADER:
                found.append(value)
        return [*found, unquote(urlsplit(self.proxy or "").password or "")]

    def request_head(self, path: str) -> bytes:
        """A POST's head, up to where the body's length goes."""
        url = urlsplit(self.url_of(path))
        forwarded = self.proxy and not self.is_tls
        target = url.geturl() if forwarded else url._replace(scheme="", netloc="").geturl()
        headers = {
            "host": url.netloc,
            "user-agent": f"inferdyno/{VERSION}",
            "accept": "text/event-stream, application/json",
            # A compressor would hold tokens back.
            "accept-encoding": "identity",
            "content-type": "application/json",
            **(self._proxy_headers() if forwarded else {}),
            **self.headers,
        }
        return _head(f"POST {target}", headers) + b"content-length: "

    def tunnel_request(self) -> bytes | None:
        if not (self.proxy and self.is_tls):
            return None
        url = urlsplit(self.url)
        authority = url.netloc if url.port else f"{url.netloc}:443"
        return _head(f"CONNECT {authority}", {"host": authority, **self._proxy_headers()}) + b"\r\n"

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.is_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_bundle)
        except OSError as error:
            raise InputError(f"the CA bundle {self.ca_bundle} cannot be read: {error}") from None
        if self.ca_bundle is None:
            import certifi  # Some Pythons come with an empty store.

            context.load_verify_locations(certifi.where())
        context.set_alpn_protocols(["http/1.1"])
        return context

    def first_hop(self) -> tuple[socket.AddressFamily, Any]:
        """Looks the name up, once. Of several addresses it takes the first that answers."""
        hop = urlsplit(self.proxy or self.url)
        port = hop.port or (443 if hop.scheme == "https" else 80)
        found = socket.getaddrinfo(hop.hostname, port, type=socket.SOCK_STREAM)
        for family, _, _, _, address in found if len(found) > 1 else ():
            with suppress(OSError), socket.socket(family) as trial:
                trial.settimeout(5)
                trial.connect(address)
                return family, address
        return found[0][0], found[0][4]

    def _proxy_headers(self) -> dict[str, str]:
        proxy = urlsplit(self.proxy or "")
        if not proxy.username:
            return {}
        pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        return {"proxy-authorization": f"Basic {b64encode(pair.encode()).decode()}"}


def route_to(
    url: str, headers: dict[str, str] | None = None, ca_bundle: str | None = None
) -> Route:
    """Takes a URL with or without a scheme, /v1 or an endpoint's path."""
    parts = _split(url.strip(), "the URL")
    if parts.scheme not in ("http", "https"):
        raise InputError(f"the URL must start with http:// or https://, not {parts.scheme}://")
    if "@" in parts.netloc:
        raise InputError("the URL holds a password; put it in a variable, and name that instead")
    path, endpoints = _API_PATH.subn("", quote(parts.path, safe="/%:@+=,").rstrip("/"))
    if not endpoints and not re.search(r"/v\d+\w*(/|$)", path):
        path += "/v1"
    return Route(
        url=f"{parts.scheme}://{parts.netloc}{path}",
        query=quote(parts.query, safe="=&%+,:/"),
        headers=_checked(headers or {}),
        ca_bundle=ca_bundle,
        proxy=_proxy_for(parts),
    )


def public_url(url: str) -> str:
    """The URL with the values of secret query parameters masked."""
    base, _, query = url.partition("?")
    pairs = [f"{name}={MASK if names_a_secret(name) else v}" for name, v in parse_qsl(query)]
    return f"{base}?{'&'.join(pairs)}" if pairs else base


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _split(url: str, what: str) -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", parts.netloc):
            parts.hostname.encode("idna")
            return parts
    except ValueError:
        pass
    # The text is not repeated, since it may hold a password.
    raise InputError(f"{what} needs a host and a valid port, as in http://localhost:8000")


def _proxy_for(url: SplitResult) -> str | None:
    proxies = getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(url.hostname or "") or proxy_bypass(url.netloc):
        return None
    parts = _split(proxy, "the proxy in the environment")
    if parts.scheme != "http":
        raise InputError(
            f"the environment names a {parts.scheme}:// proxy, and only http:// proxies work; "
            f"change it, or add {url.hostname} to NO_PROXY"
        )
    return parts.geturl()


def _checked(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise InputError("a header's name may hold only letters, digits and hyphens")
        if name.lower() in _FRAMING_HEADERS:
            raise InputError(f"the header {name} is set by inferdyno and cannot be changed")
        if not _HEADER_VALUE.fullmatch(value):
            raise InputError(f"the value of the header {name} must be one line of ASCII text")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _head(start: str, headers: dict[str, str]) -> bytes:
    lines = [f"{start} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), ""]
    return "\r\n".join(lines).encode()
