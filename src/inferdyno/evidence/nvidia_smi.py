"""A container's GPUs, through the nvidia-smi that its runtime puts in it."""

import subprocess
import threading
from contextlib import suppress

from inferdyno.evidence.nvml import throttle_reasons
from inferdyno.records import Gpu, GpuReading, Moment, Reading

_FIELDS = (
    "index", "uuid", "driver_version", "memory.total", "power.limit", "utilization.gpu",
    "memory.used", "power.draw", "clocks.sm", "temperature.gpu", "clocks_throttle_reasons.active",
    "name",
)  # fmt: skip
_QUERY = ("nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader,nounits")
_TIMEOUT_S = 60


class SmiGpus:
    """`inside` goes before a command. One nvidia-smi runs throughout, since each start is slow."""

    period_s = 0.5

    def __init__(self, inside: list[str]) -> None:
        self.gpus: list[Gpu] = []
        self._unread: dict[int, GpuReading] = {}
        self._listed = threading.Event()
        self._process = subprocess.Popen(
            [*inside, *_QUERY, f"--loop-ms={round(1e3 * self.period_s)}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        threading.Thread(target=self._follow, daemon=True).start()
        self._listed.wait(_TIMEOUT_S)

    def read(self, moment: Moment) -> list[Reading]:
        """Only what came since the last time, so that a stalled line repeats nothing."""
        fresh, self._unread = self._unread, {}
        return list(fresh.values()) if moment == "during" else []

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _follow(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                cells = [cell.strip() for cell in line.split(",", len(_FIELDS) - 1)]
                if len(cells) == len(_FIELDS) and cells[0].isdecimal():
                    self._take(dict(zip(_FIELDS, cells, strict=True)))
        self._listed.set()

    def _take(self, row: dict[str, str]) -> None:
        def number(name: str) -> float | None:
            with suppress(ValueError):  # It writes [N/A].
                return int(row[name], 16) if row[name].startswith("0x") else float(row[name])
            return None

        index, percent = int(row["index"]), number("utilization.gpu")
        if any(gpu.index == index for gpu in self.gpus):
            self._listed.set()
        else:
            self.gpus.append(
                Gpu(
                    index=index,
                    name=row["name"],
                    uuid=row["uuid"],
                    memory_mib=number("memory.total"),
                    power_limit_w=number("power.limit"),
                    driver=row["driver_version"],
                )
            )
        self._unread[index] = GpuReading(
            index=index,
            utilization=None if percent is None else percent / 100,
            memory_mib=number("memory.used"),
            power_w=number("power.draw"),
            clock_mhz=number("clocks.sm"),
            temperature_c=number("temperature.gpu"),
            throttled=throttle_reasons(number("clocks_throttle_reasons.active")),
        )
