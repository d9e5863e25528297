"""Which of this machine's GPUs a deployment gets."""

import os
from collections.abc import Iterator

from inferdyno.catalog.accelerators import is_of_kind
from inferdyno.engines.protocol import Objection
from inferdyno.evidence.nvml import local_gpus, processes_on
from inferdyno.records import Gpu
from inferdyno.spec import Deployment

VISIBLE = "CUDA_VISIBLE_DEVICES"


def usable_gpus() -> list[Gpu]:
    """Within those that inferdyno was itself given."""
    if (allowed := os.environ.get(VISIBLE)) is None:
        return local_gpus()
    entries = [entry.strip() for entry in allowed.split(",")]
    uuids = tuple(entry for entry in entries if entry.startswith("GPU-"))
    return [g for g in local_gpus() if str(g.index) in entries or (g.uuid or "").startswith(uuids)]


def suitable_gpus(deployment: Deployment) -> list[Gpu]:
    if deployment.url or deployment.on_a_cluster or deployment.settings.device in ("cpu", "tpu"):
        return []
    hardware = deployment.hardware
    named = [gpu for gpu in usable_gpus() if gpu.index in hardware.gpus or not hardware.gpus]
    return [gpu for gpu in named if is_of_kind(gpu.name, hardware.accelerator)]


def choose_gpus(deployment: Deployment, taken: list[Gpu]) -> list[Gpu] | None:
    """One, unless it asks for more. None if it must wait for some of `taken`."""
    suitable, count = suitable_gpus(deployment), deployment.claimed_gpus or 1
    idle = [gpu for gpu in suitable if gpu in taken or not processes_on(gpu.index)]
    # Better to wait for one of ours than to share someone else's.
    wanted = idle if len(idle) >= count else [*idle, *(g for g in suitable if g not in idle)]
    free = [gpu for gpu in wanted if gpu not in taken][:count]
    return sorted(free, key=lambda gpu: gpu.index) if len(free) == count or not suitable else None


def presumed(deployment: Deployment) -> list[Gpu]:
    """Those that it would get on a machine with nothing else to do."""
    if deployment.settings.device in ("cpu", "tpu"):
        return []
    return [
        Gpu(index=n, name="")
        for n in deployment.hardware.gpus or range(deployment.claimed_gpus or 1)
    ]


def variables_for(deployment: Deployment, gpus: list[Gpu]) -> dict[str, str]:
    if gpus:
        # Then CUDA numbers them as nvidia-smi does.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return order | {VISIBLE: ",".join(str(gpu.index) for gpu in gpus)}
    return {VISIBLE: ""} if deployment.settings.device == "cpu" else {}


def objections(deployment: Deployment) -> Iterator[Objection]:
    hardware, device = deployment.hardware, deployment.settings.device
    if VISIBLE in deployment.env:
        yield f"env.{VISIBLE}", "name the GPUs as hardware.gpus, so that they are watched"
    if device == "cpu" and (hardware.count or hardware.accelerator):
        yield "hardware", "it asks for accelerators, and its device is cpu"
    if device in ("cpu", "tpu"):
        return
    usable, suitable = usable_gpus(), suitable_gpus(deployment)
    has = ", ".join(f"{gpu.index}: {gpu.name}" for gpu in usable) or "no NVIDIA GPU"
    # Tensor parallelism alone may be over accelerators that NVML does not know.
    insists = usable or hardware.count or hardware.accelerator or device == "cuda"
    if insists and len(suitable) < (count := deployment.claimed_gpus or 1):
        numbers = ", ".join(map(str, hardware.gpus))
        wanted = " ".join(filter(None, (hardware.accelerator, "GPU", numbers)))
        key = "hardware" if hardware.count or hardware.accelerator else "settings"
        yield key, f"it needs {count} x {wanted}, and this machine offers {has}"
    elif len({gpu.name for gpu in suitable}) > 1 and not hardware.gpus:
        yield "hardware", f"say which `accelerator` or `gpus`, since this machine mixes {has}"
