"""Reading chosen series from a Prometheus page."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from inferdyno.evidence.pages import Pages
from inferdyno.load.route import route_to

# llama.cpp answers only between two passes of its model.
_TIMEOUT_S = 10.0
# DCGM marks a missing value with a number above this. NaN fails the comparison too.
_LARGEST_VALUE = 1e14


@dataclass(frozen=True)
class Series:
    name: str
    labels: dict[str, str]
    value: float


@dataclass(frozen=True)
class PrometheusPage:
    pages: Pages
    path: str = "metrics"

    @classmethod
    def at(cls, url: str) -> PrometheusPage:
        """With or without /metrics. It gets none of a deployment's keys or headers."""
        pages = Pages(route_to(url))
        return cls(pages, "" if urlsplit(pages.url_of("")).path else "metrics")

    def read(self, names: Collection[str]) -> list[Series] | None:
        """None if there is no such page."""
        content = self.pages.content(self.path, _TIMEOUT_S)
        return None if content is None else series_in(content.decode(errors="replace"), names)

    def trouble(self) -> str | None:
        page = self.pages.get(self.path, _TIMEOUT_S)
        if page is None:
            return "does not answer"
        return None if page.status == 200 else f"gives HTTP {page.status}"


def series_in(page: str, names: Collection[str]) -> list[Series]:
    # A page can be a megabyte of histograms, and the parser is slow.
    wanted = re.findall(rf"\n((?:{'|'.join(map(re.escape, names))})[{{ ].*)", f"\n{page}")
    found = []
    for line in wanted:
        from prometheus_client.parser import text_string_to_metric_families

        with suppress(ValueError, IndexError, OverflowError):
            [family] = text_string_to_metric_families(line)
            found += [Series(each.name, each.labels, each.value) for each in family.samples]
    return [each for each in found if 0 <= each.value < _LARGEST_VALUE]
