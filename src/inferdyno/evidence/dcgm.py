"""Another host's GPUs, through its DCGM exporter."""

from collections import defaultdict
from collections.abc import Collection

from inferdyno.errors import DeploymentError
from inferdyno.evidence.nvml import throttle_reasons
from inferdyno.evidence.prometheus import PrometheusPage, Series
from inferdyno.load.route import public_url
from inferdyno.records import Gpu, GpuReading, Moment, Reading

_FIELDS = {
    "DCGM_FI_DEV_GPU_UTIL": "percent_busy",
    "DCGM_FI_DEV_FB_USED": "memory_mib",
    "DCGM_FI_DEV_POWER_USAGE": "power_w",
    "DCGM_FI_DEV_SM_CLOCK": "clock_mhz",
    "DCGM_FI_DEV_GPU_TEMP": "temperature_c",
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": "throttle_bits",
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": "throttle_bits",
    # Read only because it changes at every refresh: the page does not say when that was.
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": "energy",
}


class DcgmGpus:
    """By default an exporter refreshes every 30 s, and until then repeats itself."""

    period_s = 1.0

    def __init__(self, url: str, wanted: Collection[int]) -> None:
        self._page = PrometheusPage.at(url)
        self._last: dict[int, dict[str, float]] = {}
        listed = self._by_gpu()
        if not listed or set(wanted) - listed.keys():
            lacks = f"GPU {min(set(wanted) - listed.keys())}" if listed else "GPU's metrics"
            cause = self._page.trouble() or f"gives no {lacks}"
            raise DeploymentError(f"the DCGM exporter at {public_url(url)} {cause}")
        self.gpus = [
            Gpu(
                index=index,
                name=series[0].labels.get("modelName", "unnamed"),
                uuid=series[0].labels.get("UUID"),
                driver=series[0].labels.get("DCGM_FI_DRIVER_VERSION"),
            )
            for index, series in sorted(listed.items())
            if index in wanted or not wanted
        ]

    def read(self, moment: Moment) -> list[Reading]:
        listed, readings = self._by_gpu(), []
        for index in (gpu.index for gpu in self.gpus if gpu.index in listed):
            values = {_FIELDS[each.name]: each.value for each in listed[index]}
            # Without an earlier page, there is no telling how old this one is.
            fresh = values != self._last.get(index, values)
            self._last[index] = values
            if fresh and moment == "during":
                readings.append(_reading(index, values))
        return list(readings)

    def _by_gpu(self) -> dict[int, list[Series]]:
        listed = defaultdict(list)
        for series in self._page.read(_FIELDS) or ():
            if series.labels.get("gpu", "").isdecimal():
                listed[int(series.labels["gpu"])].append(series)
        return listed


def _reading(index: int, values: dict[str, float]) -> GpuReading:
    percent, bits = values.get("percent_busy"), values.get("throttle_bits")
    return GpuReading(
        index=index,
        utilization=None if percent is None else percent / 100,
        memory_mib=values.get("memory_mib"),
        power_w=values.get("power_w"),
        clock_mhz=values.get("clock_mhz"),
        temperature_c=values.get("temperature_c"),
        throttled=throttle_reasons(None if bits is None else int(bits)),
    )
