"""The machine that this process runs on."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inferdyno.records import Host


@dataclass(frozen=True, kw_only=True)
class Workplace:
    """Where the load's workers run. By default, here."""

    # Put before a command, it runs that there: in an engine's network, or in a pod.
    entry: tuple[str, ...] = ()
    python: str = sys.executable
    # On another machine: where this one's files were copied to, and the cores that it has.
    files_under: str = ""
    cores: int | None = None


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


def _cpu_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
