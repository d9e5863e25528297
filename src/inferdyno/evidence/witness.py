"""All that is asked of a server around a cell."""

from dataclasses import dataclass, field

from inferdyno.evidence.pages import Pages
from inferdyno.evidence.sampler import Source

_TIMEOUT_S = 15.0


@dataclass(frozen=True)
class Witness:
    pages: Pages
    # None where the server has no such page.
    health_path: str | None
    # Only for an engine that was launched: the cache behind a URL may be in others' use.
    reset_cache_path: str | None = None
    sources: list[Source] = field(default_factory=list)

    def is_healthy(self) -> bool | None:
        if self.health_path is None:
            return None
        page = self.pages.get(self.health_path, _TIMEOUT_S)
        if page is None or page.status >= 500:
            return False
        # A gateway may hide the page, or refuse it for the moment.
        return page.status == 200 or None

    def reset_cache(self) -> bool | None:
        if self.reset_cache_path is None:
            return None
        answer = self.pages.content(self.reset_cache_path, _TIMEOUT_S, body={})
        # vLLM refuses with HTTP 200.
        return answer is not None and b'"success":false' not in answer
