"""Finding the model that a server serves."""

import httpx
import msgspec

from inferdyno.errors import DeploymentError
from inferdyno.load.chunks import error_text
from inferdyno.load.route import Route
from inferdyno.redaction import Redactor


class _Model(msgspec.Struct):
    id: str
    status: object = None


class _Models(msgspec.Struct):
    data: list[_Model]


def fetch(route: Route, url: str, timeout_s: float) -> httpx.Response:
    return httpx.get(
        url,
        headers=route.headers,
        proxy=route.proxy,
        verify=route.tls_context() or False,  # For plain HTTP, skip loading certificates.
        trust_env=False,
        timeout=timeout_s,
    )


def list_models(route: Route, redact: Redactor, timeout_s: float) -> list[str]:
    """The models, with any that the server says is loaded first."""
    where = f"{route.url}/models"
    try:
        reply = fetch(route, route.url_of("models"), timeout_s)
    except httpx.HTTPError as error:
        raise DeploymentError(f"{where} does not answer: {redact(str(error))}") from None
    if reply.status_code != 200:
        cause = " ".join(redact(error_text(reply.content)).split())[:300]
        needs_key = reply.status_code in (401, 403)
        remedy = (
            "name the key's variable (--api-key-env)" if needs_key else "name the model (--model)"
        )
        raise DeploymentError(f"{where} gave HTTP {reply.status_code} ({cause}); {remedy}")
    try:
        models = msgspec.json.decode(reply.content, type=_Models).data
    except (ValueError, msgspec.MsgspecError):
        models = []
    if not models:
        raise DeploymentError(f"{where} lists no model; name one (--model)")
    return [model.id for model in sorted(models, key=lambda m: m.status != {"value": "loaded"})]
