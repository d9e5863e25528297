"""Kinds of accelerator, and the many ways in which they are named."""

import csv
import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from inferdyno.errors import InputError, suggest

_MAKERS_WORDS = {"nvidia", "tesla", "geforce", "amd", "instinct", "google"}
_LESSER_PARTS = {"laptop", "d"}
# A driver calls an h100-sxm "H100 80GB HBM3", and an h200-sxm just "H200".
_SAID_FOR_SXM = {"hbm3", "h200", "b200"}


class Accelerator(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    memory_gb: float
    # What the driver reports.
    usable_gib: float
    bandwidth_gb_s: float
    # To its neighbours, one way.
    link_gb_s: float
    dense_16bit_tflops: float
    dense_fp8_tflops: float | None = None
    dense_fp4_tflops: float | None = None
    watts: float | None = None
    # What GKE labels its nodes with.
    gke: str | None = None
    date: str
    source: str


@cache
def accelerators() -> dict[str, Accelerator]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = [{name: text for name, text in row.items() if text} for row in csv.DictReader(file)]
    return {row["name"]: msgspec.convert(row, Accelerator, strict=False) for row in rows}


def accelerators_like(name: str) -> list[Accelerator]:
    """All that `name` may be: "a100" has three."""
    exact = accelerators().get(kind_of(name))
    asked = _words(name)
    return (
        [exact]
        if exact
        else [a for a in accelerators().values() if asked and asked <= _words(a.name)]
    )


def accelerator_named(name: str) -> Accelerator:
    found = accelerators_like(name)
    if len(found) > 1:
        raise InputError(f"--accelerator: '{name}' may be {' or '.join(a.name for a in found)}")
    if not found:
        raise InputError(f"--accelerator: no '{name[:60]}'; {suggest(name, accelerators())}")
    return found[0]


def is_of_kind(name: str, kind: str | None) -> bool:
    """Either may leave the memory and the form out."""
    told, asked = _words(name), _words(kind or "")
    sizes = {word for word in told | asked if re.fullmatch(r"\d+gb", word)}
    if (
        len(sizes) > 1
        or (kind and (told - asked) & _LESSER_PARTS)
        or ("sxm" in asked and told & {"pcie", "nvl"})
    ):
        return False
    return asked - sizes - {"sxm"} <= told


def is_surely(name: str, kind: str) -> bool:
    """An "h100" may be either of two cards, and so is not known to be the same as any."""
    return is_of_kind(name, kind) and all(len(accelerators_like(e)) <= 1 for e in (name, kind))


@lru_cache(maxsize=256)
def kind_of(name: str) -> str:
    """The catalogue's name, where `name` leaves no doubt of it. "H100" alone stays `h100`."""
    words = _words(name)
    kinds = [kind for kind in accelerators() if is_of_kind(name, kind)]
    if len(kinds) == 1 and ("sxm" not in kinds[0] or words & {"sxm", *_SAID_FOR_SXM}):
        return kinds[0]
    return "-".join(word for word in _split(name) if word in words) or name


def _words(name: str) -> set[str]:
    return set(_split(name)) - _MAKERS_WORDS


def _split(name: str) -> list[str]:
    tidy = re.sub(r"(?<=\d) gb\b", "gb", re.sub(r"sxm\d", "sxm", name.lower()))
    return re.findall(r"(?:mi|hbm|g[bh]|[a-z])?\d+[a-z]*|[a-z]+", tidy)
