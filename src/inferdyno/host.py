"""The machine that this process runs on."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from inferdyno.records import Host


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def observe_host() -> Host:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return Host(
        system=f"{platform.system()} {platform.machine()}",
        cpu=_cpu_name(),
        cores=usable_cores(),
        memory_gib=round(memory / 2**30, 1),
    )


def is_of_kind(gpu_name: str, kind: str | None) -> bool:
    """A driver may leave the memory and the form out: it calls an h100-sxm "H100 80GB HBM3"."""
    told, asked = _words(gpu_name), _words(kind or "")
    sizes = {word for word in told | asked if re.fullmatch(r"\d+gb", word)}
    if len(sizes) > 1 or ("sxm" in asked and told & {"pcie", "nvl"}):
        return False
    return asked - sizes - {"sxm", "nvidia", "tesla", "geforce"} <= told


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]?\d+[a-z]*|[a-z]+", re.sub(r"sxm\d", "sxm", name.lower())))


def _cpu_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
