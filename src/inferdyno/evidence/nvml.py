"""This machine's NVIDIA GPUs."""

from collections.abc import Callable
from functools import cache
from typing import Any

from inferdyno.records import Gpu, GpuReading, Moment, Reading

_MIB = 2**20
# NVML's and DCGM's reasons for a lowered clock, without those that mean idle or chosen.
_THROTTLE_BITS = {
    0x04: "power_cap", 0x08: "hardware_slowdown", 0x20: "thermal", 0x40: "thermal",
    0x80: "power_brake",
}  # fmt: skip
# CUDA 14 is to drop the first of each pair, and older drivers lack the second.
_SUCCESSORS = {
    "Temperature": "TemperatureV",
    "CurrentClocksThrottleReasons": "CurrentClocksEventReasons",
}


def local_gpus() -> list[Gpu]:
    """Empty without a driver."""
    gpus = []
    for index in range(_call("nvmlDeviceGetCount") or 0):
        if name := _ask("Name", index):
            memory = _memory(index)
            gpu = Gpu(
                index=index,
                name=name,
                uuid=_ask("UUID", index),
                memory_mib=memory and memory.total // _MIB,
                power_limit_w=_thousandth(_ask("EnforcedPowerLimit", index)),
                driver=_call("nvmlSystemGetDriverVersion"),
            )
            gpus.append(gpu)
    return gpus


def processes_on(index: int) -> dict[int, float | None] | None:
    """Each compute process's MiB, by its id on the host. None where the driver does not tell."""
    found = _ask("ComputeRunningProcesses", index)
    if found is None:
        return None
    return {each.pid: each.usedGpuMemory and each.usedGpuMemory / _MIB for each in found}


def throttle_reasons(bits: float | None) -> tuple[str, ...] | None:
    if bits is None:
        return None
    return tuple(dict.fromkeys(name for bit, name in _THROTTLE_BITS.items() if int(bits) & bit))


class NvmlGpus:
    """Make it before the engine starts, and `claim` once it is up, to tell whose is whose."""

    period_s = 0.5

    def __init__(self, gpus: list[Gpu]) -> None:
        self.gpus = gpus
        self._earlier = self._process_ids()
        self._is_ours: Callable[[int], bool] | None = None

    def claim(self, engine_process_ids: Callable[[], set[int]]) -> None:
        present = self._process_ids()
        if present & engine_process_ids():
            self._is_ours = cache(lambda pid: pid in engine_process_ids())
        elif present:
            # In a container the driver's ids are the host's, so there only arrival tells.
            self._is_ours = (present - self._earlier).__contains__

    def read(self, moment: Moment) -> list[Reading]:
        return [self._read_one(gpu.index, moment) for gpu in self.gpus]

    def _read_one(self, index: int, moment: Moment) -> GpuReading:
        rates, memory = _ask("UtilizationRates", index), _memory(index)
        reading = GpuReading(
            moment=moment,
            index=index,
            energy_j=_thousandth(_ask("TotalEnergyConsumption", index)),
            utilization=rates and rates.gpu / 100,
            memory_mib=memory and memory.used // _MIB,
            power_w=_thousandth(_ask("PowerUsage", index)),
            clock_mhz=_ask("ClockInfo", index, _library().NVML_CLOCK_SM),
            temperature_c=_ask("Temperature", index, _library().NVML_TEMPERATURE_GPU),
            throttled=throttle_reasons(_ask("CurrentClocksThrottleReasons", index)),
        )
        if self._is_ours and (processes := processes_on(index)) is not None:
            others = [mib for pid, mib in processes.items() if not self._is_ours(pid)]
            reading.other_processes = len(others)
            reading.other_memory_mib = None if None in others else sum(filter(None, others))
        return reading

    def _process_ids(self) -> set[int]:
        return {pid for gpu in self.gpus for pid in processes_on(gpu.index) or ()}


@cache
def _library() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _call(function: str, *arguments: object) -> Any:
    """None for whatever this card, driver or container does not support."""
    if (library := _library()) is None or not hasattr(library, function):
        return None
    try:
        return getattr(library, function)(*arguments)
    # The second is for a driver that is older than pynvml. Under WSL, some give garbled text.
    except library.NVMLError, library.NVMLLibraryMismatchError, UnicodeDecodeError:
        return None


def _ask(quantity: str, index: int, *arguments: object) -> Any:
    handle = _call("nvmlDeviceGetHandleByIndex", index)
    answer = None if handle is None else _call(f"nvmlDeviceGet{quantity}", handle, *arguments)
    if answer is None and quantity in _SUCCESSORS:
        return _ask(_SUCCESSORS[quantity], index, *arguments)
    return answer


def _memory(index: int) -> Any:
    """The first version counts what the driver reserves as used, and nvidia-smi does not."""
    return _ask("MemoryInfo", index, _library().nvmlMemory_v2) or _ask("MemoryInfo", index)


def _thousandth(value: int | None) -> float | None:
    return None if value is None else value / 1000
