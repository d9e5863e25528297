"""An engine in an image, whatever runs that."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from inferdyno.catalog.accelerators import kind_of
from inferdyno.engines.protocol import Launch, Objection, Site
from inferdyno.records import Weights
from inferdyno.spec import Deployment
from inferdyno.targets.protocol import NO_TELEMETRY, Order, Workshop
from inferdyno.variables import masked_variables

PORT, METRICS_PORT = 8000, 8080
CACHE = "/cache"
OURS = {"app.kubernetes.io/managed-by": "inferdyno"}
STUDY_LABEL, DEPLOYMENT_LABEL = "inferdyno/study", "inferdyno/deployment"
# Tensor-parallel ranks talk through it, and the default is 64 MiB.
SHARED_MEMORY_GIB = 16
_PINNED = re.compile(r"[^\s@-][^\s@]*(@sha256:[0-9a-f]{64}|:(?!latest|nightly$)\w[\w.-]*)")
_LONGEST_LABEL = 63


@dataclass(frozen=True)
class Container:
    image: str
    command: list[str]
    # With ${NAME} as it was written.
    env: dict[str, str]
    described: Launch
    accelerators: int


def container_for(order: Order) -> Container:
    deployment, engine, target = order.deployment, order.engine, order.deployment.target
    count = 0 if deployment.settings.device == "cpu" else deployment.claimed_gpus or 1
    site = Site(
        host="0.0.0.0", port=PORT, metrics_port=METRICS_PORT, scratch=Path("/tmp"), gpus=count
    )
    described = engine.launch(deployment, site)
    usual = "python3" if engine.program == "python" else engine.program
    program = target.program or next(iter(deployment.command), usual)
    env = NO_TELEMETRY | {"PYTHONUNBUFFERED": "1", "HF_HUB_CACHE": CACHE} | described.env
    return Container(
        image=target.image or engine.images.get(device_of(deployment), ""),
        command=[program, *described.arguments],
        env=env | deployment.env | described.address_env,
        described=described,
        accelerators=count,
    )


def device_of(deployment: Deployment) -> str:
    """To an engine AMD's GPUs are `cuda` too, but they need another image."""
    device = deployment.settings.device or "cuda"
    is_amds = kind_of(deployment.hardware.accelerator or "").startswith("mi")
    return "rocm" if device == "cuda" and is_amds else device


def objections(order: Order, container: Container) -> Iterator[Objection]:
    engine, deployment, described = order.engine, order.deployment, container.described
    if (
        described.before
        or described.after
        or (described.config and deployment.target.kind != "rayservice")
    ):
        other = "the target rayservice" if engine.name == "ray-serve" else "a `url`"
        yield "target.kind", f"{engine.name} cannot start as one container; use {other}"
    elif not container.image:
        yield "target.image", f"name one that holds {engine.name} for {device_of(deployment)}"
    else:
        yield from unpinned("target.image", container.image)
    if deployment.revision and deployment.revision not in str(
        [container.command, described.config]
    ):
        yield "revision", f"{engine.name} cannot be told one in a container"


def unpinned(key: str, image: str) -> Iterator[Objection]:
    if not _PINNED.fullmatch(image):
        yield key, f"pin '{image}' to a version or a digest, so that the run can be repeated"


def labels_of(order: Order) -> dict[str, str]:
    return OURS | {STUDY_LABEL: label_value(order.study), DEPLOYMENT_LABEL: label_value(order.name)}


def label_value(name: str) -> str:
    """As it is, if Kubernetes takes it."""
    fits = re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII)
    return name if fits and len(name) <= _LONGEST_LABEL else slug(name, name, _LONGEST_LABEL)


def slug(text: str, identity: str, longest: int) -> str:
    """It ends in a hash of `identity`, so that no two names become one."""
    words = "-".join(re.findall(r"[a-z0-9]+", text.lower()))[: longest - 7]
    return f"{words.rstrip('-')}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}".lstrip("-")


def files_of(deployment: Deployment) -> dict[str, str]:
    """Its weights that are paths, by their keys."""
    named = {"model": deployment.model, "settings.speculation.draft": deployment.settings.draft}
    return {key: path for key, path in named.items() if path and PurePosixPath(path).is_absolute()}


def note_launch(shop: Workshop, order: Order, container: Container) -> None:
    record, deployment = shop.record, order.deployment
    record.command = list(map(shop.redact, container.command))
    record.env = masked_variables(container.env, shop.redact)
    names = filter(None, (deployment.model, deployment.settings.draft))
    record.weights, record.open_ports = [Weights(name=shop.redact(name)) for name in names], []


def note_revisions(shop: Workshop, order: Order, output_of: Callable[[list[str]], str]) -> None:
    """The hub's cache in the container knows which commit a branch stood for."""
    for weights in shop.record.weights:
        asked = (weights.name == order.deployment.model and order.deployment.revision) or "main"
        cache = order.deployment.env.get("HF_HUB_CACHE", CACHE)
        ref = f"{cache}/models--{weights.name.replace('/', '--')}/refs/{asked}"
        found = asked if re.fullmatch(r"[0-9a-f]{40}", asked) else output_of(["cat", ref]).strip()
        weights.revision = found if re.fullmatch(r"[0-9a-f]{40}", found) else None
