"""The models that a server lists."""

import httpx
import msgspec

from inferdyno.engines.protocol import ModelCard
from inferdyno.errors import DeploymentError
from inferdyno.evidence.pages import Pages
from inferdyno.redaction import Redactor


class _Models(msgspec.Struct):
    data: list[ModelCard]


def list_models(pages: Pages, redact: Redactor, timeout_s: float) -> list[ModelCard]:
    """At least one, with any that the server says is loaded first."""
    where = f"{pages.route.url}/models"
    try:
        page = pages.fetch("v1/models", timeout_s)
    except httpx.HTTPError as error:
        raise DeploymentError(f"{where} does not answer: {redact(str(error))}") from None
    if page.status != 200:
        needs_key = page.status in (401, 403)
        remedy = (
            "name the key's variable (--api-key-env)" if needs_key else "name the model (--model)"
        )
        cause = page.complaint(redact)
        raise DeploymentError(f"{where} gave HTTP {page.status} ({cause}); {remedy}")
    try:
        listed = msgspec.json.decode(page.content, type=_Models).data
    except ValueError, RecursionError, msgspec.MsgspecError:
        listed = []
    if not (cards := [card for card in listed if isinstance(card.get("id"), str)]):
        raise DeploymentError(f"{where} lists no model; name one (--model)")
    return sorted(cards, key=lambda card: card.get("status") != {"value": "loaded"})
