"""Prefix-cache hits from a server's Prometheus page, where its replies do not report them."""

from dataclasses import dataclass

import httpx

from inferdyno.load.route import Route
from inferdyno.measuring.discovery import fetch

# Hits and prompt tokens, both in tokens.
_COUNTERS = (
    ("vllm:prefix_cache_hits_total", "vllm:prompt_tokens_total"),
    ("sglang:cached_tokens_total", "sglang:prompt_tokens_total"),
)
_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class CacheCounters:
    hits: int
    prompt_tokens: int


def read_cache_counters(route: Route) -> CacheCounters | None:
    try:
        page = fetch(route, f"{route.url.removesuffix('/v1')}/metrics", _TIMEOUT_S)
    except httpx.HTTPError:
        return None
    return parse_cache_counters(page.text) if page.status_code == 200 else None


def parse_cache_counters(page: str) -> CacheCounters | None:
    from prometheus_client.parser import text_string_to_metric_families

    names = tuple(name for pair in _COUNTERS for name in pair)
    wanted = "\n".join(line for line in page.splitlines() if line.startswith(names))
    totals: dict[str, float] = {}
    try:
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                totals[sample.name] = totals.get(sample.name, 0) + sample.value
        for hits, prompt_tokens in _COUNTERS:
            if hits in totals and prompt_tokens in totals:
                return CacheCounters(round(totals[hits]), round(totals[prompt_tokens]))
    except (ValueError, OverflowError):
        pass
    return None
