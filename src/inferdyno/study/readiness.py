"""Telling when a launched engine is really ready: once it has generated a token."""

from collections.abc import Sequence

from inferdyno.engines.dialect import PATHS, Dialect
from inferdyno.engines.protocol import Engine
from inferdyno.evidence.pages import Page, Pages
from inferdyno.spec import Api

_HEALTH_TIMEOUT_S = 5.0
_REFUSED_DIALECT = (400, 422)


def health(engine: Engine, pages: Pages) -> Page | None:
    """None while it is starting. Any other answer will do, since a version may lack the page."""
    return _unless_starting(engine, pages.get(engine.health_path, _HEALTH_TIMEOUT_S))


def first_answer(
    engine: Engine,
    pages: Pages,
    dialects: Sequence[Dialect],
    api: Api,
    model: str,
    timeout_s: float,
) -> Page | None:
    """None while it is starting. A health page can pass long before a model is loaded."""
    refusals = []
    for dialect in dialects:
        body = dialect.body(api, model, "Hello", 1, False)
        answer = pages.get(f"v1/{PATHS[api]}", timeout_s, body)
        if answer is None or answer.status not in _REFUSED_DIALECT:
            return _unless_starting(engine, answer)
        refusals.append(answer)
    return refusals[0]


def _unless_starting(engine: Engine, page: Page | None) -> Page | None:
    return page if page and page.status not in engine.still_starting else None
