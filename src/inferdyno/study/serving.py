"""A deployment that is up, and how one that has a URL is reached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inferdyno.engines import UNKNOWN, recognise
from inferdyno.engines.dialect import GUESSES, Dialect
from inferdyno.engines.protocol import Engine, ModelCard
from inferdyno.errors import DeploymentError
from inferdyno.evidence.dcgm import DcgmGpus
from inferdyno.evidence.discovery import list_models
from inferdyno.evidence.facts import record_facts
from inferdyno.evidence.nvml import NvmlGpus, local_gpus
from inferdyno.evidence.pages import Pages
from inferdyno.evidence.prometheus import PrometheusPage
from inferdyno.evidence.sampler import Source
from inferdyno.evidence.server_metrics import ServerMetrics
from inferdyno.evidence.witness import Witness
from inferdyno.host import Workplace
from inferdyno.measuring.messages import Endpoint
from inferdyno.records import LaunchRecord
from inferdyno.redaction import Redactor
from inferdyno.spec import Deployment
from inferdyno.study.access import route_of, secrets_of

_DISCOVERY_TIMEOUT_S = 15.0
# With the model named, the list only serves to recognise the engine.
_RECOGNITION_TIMEOUT_S = 3.0


@dataclass(frozen=True)
class Served:
    engine: Engine
    endpoint: Endpoint
    dialects: Sequence[Dialect]
    witness: Witness
    # Raises DeploymentError if the engine has died, or does within so many seconds.
    check_alive: Callable[[float], None]
    workplace: Workplace = field(default_factory=Workplace)


def reach(deployment: Deployment, record: LaunchRecord) -> Served:
    route = route_of(deployment, deployment.url or "")
    pages, redact = Pages(route), Redactor(secrets_of(deployment))
    record.url, record.proxy = redact(route.url), route.public_proxy
    cards = cards_of(deployment, pages, redact)
    engine = recognise(cards)
    record.engine = None if engine is UNKNOWN else engine.name
    record.served_model = model = deployment.model or cards[0]["id"]
    record_facts(record, engine, pages, "", redact)

    page = PrometheusPage.at(deployment.metrics_url) if deployment.metrics_url else None
    metrics = ServerMetrics(page or PrometheusPage(pages), engine.metrics_lag_s[1])
    sources: list[Source] = [metrics] if metrics.exist() else []
    if page and not sources:
        cause = page.trouble() or "gives no metrics of an engine that inferdyno knows"
        raise DeploymentError(f"metrics_url {cause}")
    if gpus := _gpus_behind(deployment):
        record.gpus = gpus.gpus
        sources.append(gpus)
    witness = Witness(pages, engine.health_path if cards else None, sources=sources)
    endpoint = endpoint_of(deployment, pages, model, engine, secrets_of(deployment))
    return Served(engine, endpoint, dialects_for(engine), witness, lambda _: None)


def cards_of(deployment: Deployment, pages: Pages, redact: Redactor) -> list[ModelCard]:
    """Empty only if the deployment names its model."""
    try:
        timeout_s = _RECOGNITION_TIMEOUT_S if deployment.model else _DISCOVERY_TIMEOUT_S
        return list_models(pages, redact, timeout_s)
    except DeploymentError:
        if deployment.model:
            return []
        raise


def dialects_for(recognised: Engine) -> list[Dialect]:
    """A gateway may pass an engine's list of models on, and still refuse its fields."""
    return [recognised.dialect, *(each for each in GUESSES if each != recognised.dialect)]


def endpoint_of(
    deployment: Deployment, pages: Pages, model: str, engine: Engine, secrets: tuple[str, ...]
) -> Endpoint:
    return Endpoint(
        route=pages.route,
        model=model,
        dialect=engine.dialect,
        extra_body=deployment.extra_body,
        tokenizer=deployment.tokenizer,
        secrets=secrets,
    )


def _gpus_behind(deployment: Deployment) -> DcgmGpus | NvmlGpus | None:
    hardware = deployment.hardware
    if hardware.dcgm:
        return DcgmGpus(hardware.dcgm, hardware.gpus)
    if hardware.gpus:
        return NvmlGpus([gpu for gpu in local_gpus() if gpu.index in hardware.gpus])
    return None
