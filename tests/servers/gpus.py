"""Stand-ins for NVIDIA's driver and for a DCGM exporter. Neither was checked against one."""

import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pynvml

H100 = "NVIDIA H100 80GB HBM3"
MIB = 2**20


@dataclass
class Card:
    name: str = H100
    watts: float = 300.0
    # Whether an engine that is given this card uses it.
    used: bool = True
    throttle_bits: int = 0
    # MiB, by process id.
    strangers: dict = field(default_factory=dict)
    unsupported: tuple = ()


def install_driver(monkeypatch, cards, engines, id_offset=0):
    """Replaces pynvml's functions. In a container, their process ids are off by `id_offset`."""

    def engines_on(index):
        def has_it(process):
            return str(index) in process.environ().get("CUDA_VISIBLE_DEVICES", "").split(",")

        return engines.processes(has_it) if cards[index].used else []

    def processes(index):
        held = {each.pid + id_offset: 70_000 for each in engines_on(index)} | cards[index].strangers
        return [SimpleNamespace(pid=pid, usedGpuMemory=mib * MIB) for pid, mib in held.items()]

    def memory(index, version=None):
        reserved = 0 if version == pynvml.nvmlMemory_v2 else 470
        return SimpleNamespace(total=81_559 * MIB, used=(70_000 + reserved) * MIB)

    quantities = {
        "Name": lambda n: cards[n].name,
        "UUID": lambda n: f"GPU-{n}{n}{n}{n}-0000",
        "MemoryInfo": memory,
        "EnforcedPowerLimit": lambda n: 700_000,
        "PowerUsage": lambda n: round(cards[n].watts * 1000),
        "TotalEnergyConsumption": lambda n: round(cards[n].watts * 1000 * time.monotonic()),
        "UtilizationRates": lambda n: SimpleNamespace(gpu=90 if engines_on(n) else 0),
        "ClockInfo": lambda n, kind: 1980,
        "Temperature": lambda n, sensor: 60,
        "TemperatureV": lambda n, sensor: 60,
        "CurrentClocksThrottleReasons": lambda n: cards[n].throttle_bits,
        "CurrentClocksEventReasons": lambda n: cards[n].throttle_bits,
        "ComputeRunningProcesses": processes,
    }

    def answering(quantity):
        def answer(index, *arguments):
            if quantity in cards[index].unsupported:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return quantities[quantity](index, *arguments)

        return answer

    for quantity in quantities:
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{quantity}", answering(quantity), raising=False)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(cards))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "620.70")


class Exporter(ThreadingHTTPServer):
    """Lists a GPU for each of `percent_busy`. One that is `stale` never refreshes.

    One that is `renamed` has the names and units of version 4.9.
    """

    def __init__(self, percent_busy, stale=False, renamed=False):
        super().__init__(("127.0.0.1", 0), _Page)
        self.percent_busy, self.stale, self.renamed = percent_busy, stale, renamed
        self.url = f"127.0.0.1:{self.server_address[1]}"


class _Page(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        lines = []
        for index, percent in enumerate(self.server.percent_busy):
            labels = f'gpu="{index}",UUID="GPU-{index}",device="nvidia{index}",modelName="{H100}"'
            values = {
                "GPU_UTIL": percent,
                "POWER_USAGE": 100 + 5 * percent,
                "FB_USED": 9223372036854775794,
                "TOTAL_ENERGY_CONSUMPTION": 1 if self.server.stale else time.monotonic() * 1e5,
            }
            if self.server.renamed:
                labels += ',DCGM_FI_SYSTEM_DRIVER_VERSION="620.70"'
                values = {
                    "GPU_UTIL_RATIO": percent / 100,
                    "BOARD_POWER_WATTS": 100 + 5 * percent,
                    "FB_USED_BYTES": 70_000 * MIB,
                    "SM_CLOCK_HERTZ": 1.98e9,
                    "GPU_TEMP_CELSIUS": 60,
                    "GPU_ENERGY_JOULES_TOTAL": time.monotonic() * 100,
                }
            lines += [f"DCGM_FI_DEV_{name}{{{labels}}} {value}" for name, value in values.items()]
        self.send_response(200 if self.path == "/metrics" else 404)
        self.end_headers()
        self.wfile.write("\n".join(lines).encode())
