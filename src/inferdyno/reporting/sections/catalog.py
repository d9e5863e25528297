"""The price list and the accelerators."""

from collections.abc import Callable

from inferdyno.catalog.accelerators import Accelerator
from inferdyno.records import Instance
from inferdyno.reporting.blocks import Block, tabulate
from inferdyno.reporting.sections.costs import age_of, source_of
from inferdyno.reporting.text import hourly, number

_OF_AN_INSTANCE: dict[str, Callable[[Instance], str | None]] = {
    "instance": lambda i: i.name,
    "accelerators": lambda i: i.accelerator and f"{i.accelerators} × {i.accelerator}",
    "$ an hour": lambda i: hourly(i.usd_per_hour),
    "date": age_of,
    "source": source_of,
}
_OF_AN_ACCELERATOR: dict[str, Callable[[Accelerator], str]] = {
    "accelerator": lambda a: a.name,
    "memory GB": lambda a: f"{a.memory_gb:g}",
    "bandwidth GB/s": lambda a: number(a.bandwidth_gb_s),
    "16-bit TFLOPS": lambda a: number(a.dense_16bit_tflops),
    "FP8 TFLOPS": lambda a: number(a.dense_fp8_tflops),
    "date": lambda a: a.date,
    "source": lambda a: a.source,
}


def catalog_tables(instances: list[Instance], accelerators: list[Accelerator]) -> list[Block]:
    labels = ("instance", "accelerators", "accelerator", "date", "source")
    return [
        tabulate("Instances", instances, _OF_AN_INSTANCE, labels=labels),
        tabulate("Accelerators; rates are dense", accelerators, _OF_AN_ACCELERATOR, labels=labels),
    ]
