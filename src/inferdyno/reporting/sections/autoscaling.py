"""Scaling advice as a table, and as a file to apply."""

from collections.abc import Callable

from inferdyno.decision.autoscaling import ScalingAdvice
from inferdyno.reporting.autoscaler import Autoscaler
from inferdyno.reporting.blocks import Section, tabulate, without_empty
from inferdyno.reporting.text import count, number, printable
from inferdyno.yaml_text import to_yaml

_COLUMNS: dict[str, Callable[[ScalingAdvice], str]] = {
    "deployment": lambda a: a.deployment,
    "cap a replica at": lambda a: count(a.max_concurrency),
    "add replicas above|in flight": lambda a: count(a.target_concurrency),
    "add replicas above|E2E p95, ms": lambda a: number(a.e2e_p95_ms),
    "from": lambda a: f"{a.test}: {a.reason}",
}


def autoscaling(advice: list[ScalingAdvice]) -> Section:
    note = "`inferdyno autoscale` writes this as settings for KEDA and for Ray Serve."
    table = tabulate("", advice, _COLUMNS, labels=["deployment"], prose=["from"], note=note)
    return Section("Scaling advice", without_empty([table]), anchor="scaling")


def as_yaml(autoscaler: Autoscaler) -> str:
    """All but KEDA's object is a comment, so that the whole can be applied."""
    advice = autoscaler.advice
    comments = [
        f"{advice.deployment}: cap each replica at {advice.max_concurrency:,} requests.",
        f"From {advice.test}: {advice.reason}.",
        "\nIn the engine, which queues the rest:",
        to_yaml([{"settings": autoscaler.settings}]),
        "On Ray Serve, in its LLM configuration:",
        to_yaml([{"deployment_config": autoscaler.ray_serve}]),
        "With KEDA. Put in the name of your Deployment, here and in the queries:"
        * bool(autoscaler.keda),
    ]
    lines = printable("\n".join(comments)).rstrip().splitlines()
    text = "".join(f"# {line}".rstrip() + "\n" for line in lines)
    return text + (to_yaml([autoscaler.keda]) if autoscaler.keda else "")
