"""Prices."""

from inferdyno.spec import Price


def usd_per_million_tokens(price: Price | None, tokens_per_s: float | None) -> float | None:
    """None without a price: an unpriced deployment is not a free one."""
    if price is None or not tokens_per_s:
        return None
    return price.usd_per_hour / (tokens_per_s * 3600) * 1e6
