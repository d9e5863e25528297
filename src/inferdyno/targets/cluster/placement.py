"""Which nodes have a deployment's accelerators, and what to ask them for."""

from collections.abc import Iterator

from inferdyno.catalog.accelerators import accelerators, kind_of
from inferdyno.engines.protocol import Objection
from inferdyno.targets.container import device_of
from inferdyno.targets.protocol import Order

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# Of one host.
_TPU_TOPOLOGIES = {1: "1x1", 4: "2x2", 8: "2x4"}
# By the words of a price's terms.
_CAPACITIES = {
    "capacity block": "reserved",
    "on demand": "on-demand",
    "on-demand": "on-demand",
    "spot": "spot",
}


def platform_of(order: Order) -> str:
    target, provider = order.deployment.target, _provider_and_type(order)[0]
    on_gke = provider == "gcp" or _is_tpu(order) or (target.context or "").startswith("gke_")
    return target.platform or ("eks" if provider == "aws" else "gke" if on_gke else "any")


def resource_of(order: Order) -> str:
    if _is_tpu(order):
        return "google.com/tpu"
    return "amd.com/gpu" if device_of(order.deployment) == "rocm" else "nvidia.com/gpu"


def node_selector(order: Order, count: int) -> dict[str, str]:
    target, platform = order.deployment.target, platform_of(order)
    provider, instance_type = _provider_and_type(order)
    selector = {
        INSTANCE_TYPE: instance_type
        if (provider, platform) in (("aws", "eks"), ("gcp", "gke"))
        else None
    }
    if platform == "eks":
        terms = ((order.instance and order.instance.terms) or "").lower()
        priced = next((kind for words, kind in _CAPACITIES.items() if words in terms), None)
        selector["karpenter.sh/capacity-type"] = target.capacity or priced
        selector["karpenter.sh/nodepool"] = target.node_pool
    elif platform == "gke":
        selector["cloud.google.com/gke-nodepool"] = target.node_pool
        selector["cloud.google.com/gke-spot"] = "true" if target.capacity == "spot" else None
        if _is_tpu(order):
            selector["cloud.google.com/gke-tpu-accelerator"] = _gke_name(order)
            selector["cloud.google.com/gke-tpu-topology"] = _TPU_TOPOLOGIES.get(count)
        elif count:
            selector["cloud.google.com/gke-accelerator"] = _gke_name(order)
    return {label: value for label, value in selector.items() if value}


def objections(order: Order, count: int) -> Iterator[Objection]:
    target, platform = order.deployment.target, platform_of(order)
    if order.deployment.hardware.gpus:
        yield "hardware.gpus", "a cluster chooses which; say how many, as `accelerators`"
    if _is_tpu(order) and count not in _TPU_TOPOLOGIES:
        yield "hardware.accelerators", "a TPU slice on one host has 1, 4 or 8 chips"
    if platform == "gke" and count and not _gke_name(order):
        known = ", ".join(name for name, each in accelerators().items() if each.gke)
        yield "hardware.accelerator", f"on GKE it must be one of {known}"
    if platform == "any" and (target.node_pool or target.capacity):
        yield "target.platform", "say eks or gke, which label their nodes differently"
    if platform == "gke" and target.capacity == "reserved":
        yield "target.capacity", "on GKE, select a reservation by name, in `patch`"


def _kind(order: Order) -> str:
    return kind_of(order.deployment.hardware.accelerator or "")


def _is_tpu(order: Order) -> bool:
    return order.deployment.settings.device == "tpu"


def _gke_name(order: Order) -> str | None:
    """GKE's H100 and H200 are the SXM ones."""
    known = accelerators().get(_kind(order)) or accelerators().get(f"{_kind(order)}-sxm")
    return known.gke if known else None


def _provider_and_type(order: Order) -> tuple[str, str]:
    provider, _, instance_type = (order.instance.name if order.instance else "").partition("/")
    return provider, instance_type
