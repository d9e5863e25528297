"""Another host's GPUs, through its DCGM exporter."""

from collections import defaultdict
from collections.abc import Collection

from inferdyno.errors import DeploymentError
from inferdyno.evidence.nvml import throttle_reasons
from inferdyno.evidence.prometheus import PrometheusPage, Series
from inferdyno.load.route import public_url
from inferdyno.records import Gpu, GpuReading, Moment, Reading

# Each name's field, and how many of its units make one of the field's. Version 4.9 of the exporter
# dropped the first name of each pair from its defaults.
_FIELDS = {
    "DCGM_FI_DEV_GPU_UTIL": ("utilization", 100),
    "DCGM_FI_DEV_GPU_UTIL_RATIO": ("utilization", 1),
    "DCGM_FI_DEV_FB_USED": ("memory_mib", 1),
    "DCGM_FI_DEV_FB_USED_BYTES": ("memory_mib", 2**20),
    "DCGM_FI_DEV_POWER_USAGE": ("power_w", 1),
    "DCGM_FI_DEV_BOARD_POWER_WATTS": ("power_w", 1),
    "DCGM_FI_DEV_SM_CLOCK": ("clock_mhz", 1),
    "DCGM_FI_DEV_SM_CLOCK_HERTZ": ("clock_mhz", 10**6),
    "DCGM_FI_DEV_GPU_TEMP": ("temperature_c", 1),
    "DCGM_FI_DEV_GPU_TEMP_CELSIUS": ("temperature_c", 1),
    # Read only because it changes at every refresh: the page does not say when that was.
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": ("energy_j", 1000),
    "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": ("energy_j", 1),
    # In no version's defaults.
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": ("throttle_bits", 1),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": ("throttle_bits", 1),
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
            _gpu(index, series[0].labels)
            for index, series in sorted(listed.items())
            if index in wanted or not wanted
        ]

    def read(self, moment: Moment) -> list[Reading]:
        listed, readings = self._by_gpu(), []
        for index in (gpu.index for gpu in self.gpus if gpu.index in listed):
            values = dict(map(_converted, listed[index]))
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


def _gpu(index: int, labels: dict[str, str]) -> Gpu:
    return Gpu(
        index=index,
        name=labels.get("modelName", "unnamed"),
        uuid=labels.get("UUID"),
        driver=labels.get("DCGM_FI_SYSTEM_DRIVER_VERSION") or labels.get("DCGM_FI_DRIVER_VERSION"),
    )


def _converted(series: Series) -> tuple[str, float]:
    field, units = _FIELDS[series.name]
    return field, series.value / units


def _reading(index: int, values: dict[str, float]) -> GpuReading:
    return GpuReading(
        index=index,
        utilization=values.get("utilization"),
        memory_mib=values.get("memory_mib"),
        power_w=values.get("power_w"),
        clock_mhz=values.get("clock_mhz"),
        temperature_c=values.get("temperature_c"),
        throttled=throttle_reasons(values.get("throttle_bits")),
    )
