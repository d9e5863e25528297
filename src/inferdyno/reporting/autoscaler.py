"""Scaling advice as the settings of an engine, of KEDA and of Ray Serve."""

import math
import re
from collections.abc import Mapping

import msgspec

from inferdyno.decision.autoscaling import ScalingAdvice
from inferdyno.decision.caveats import listed
from inferdyno.engines import ENGINES
from inferdyno.engines.protocol import Engine
from inferdyno.errors import InputError, suggest
from inferdyno.metrics.server import REPEATING_LABELS
from inferdyno.readers.options import read_options
from inferdyno.reporting.model import report
from inferdyno.results.deployments import DeploymentResult
from inferdyno.results.finding import Paths
from inferdyno.spec import Accelerators

DEFAULT_PROMETHEUS = "http://prometheus-operated.monitoring:9090"
# A replica that took minutes to start should not be given up in a lull.
_SHORTEST_COOLING_S = 600
_STARTS_TO_COOL = 3


class Autoscaler(msgspec.Struct, frozen=True, kw_only=True):
    advice: ScalingAdvice
    # For the deployment's `settings`.
    settings: dict[str, int]
    # None for an engine whose metrics inferdyno does not know.
    keda: dict[str, object] | None
    # For the `deployment_config` of its LLM configuration.
    ray_serve: dict[str, object]


def autoscale(
    runs: Paths,
    deployment: str | None = None,
    *,
    slo: Mapping[str, float | str] | None = None,
    max_replicas: int = 4,
    prometheus: str = DEFAULT_PROMETHEUS,
) -> Autoscaler:
    """For the recommended deployment, unless one is named. Its heaviest workload decides."""
    most: int = read_options(max_replicas, Accelerators, "max-replicas")
    result = report(runs, slo=slo)
    known = {each.name: each for each in result.deployments}
    recommended = result.recommendation.deployments if result.recommendation else list(known)
    if (name := deployment or next(iter(recommended), None)) not in known:
        cause = (
            f"no deployment '{name}'" if name else "nothing is recommended, so name a deployment"
        )
        raise InputError(f"{cause}; {suggest(name or '', known)}")
    own = [each for each in result.scaling if each.deployment == name]
    curves = [each for each in result.curves if each.deployment == name and each.ranked]
    served = {each.scenario for each in curves if each.capacity}
    if result.slo and (unserved := [c.workload for c in curves if c.scenario not in served]):
        cause = f"no load on {name} meets the targets for {listed(unserved)}"
        raise InputError(f"{cause}: sweep lower, or loosen them")
    if not own:
        raise InputError(
            f"{name} reached no wall and met no latency target: sweep higher, or give --slo"
        )
    advice, chosen = min(own, key=lambda each: each.max_concurrency), known[name or ""]
    startup_s = (chosen.launch and chosen.launch.startup_s) or 0
    cooling_s = min(3600, max(_SHORTEST_COOLING_S, math.ceil(_STARTS_TO_COOL * startup_s)))
    engine = ENGINES.get((chosen.engine or "").partition(" ")[0])
    return Autoscaler(
        advice=advice,
        settings={"max_sequences": advice.max_concurrency},
        keda=_scaled_object(advice, chosen, engine, most, cooling_s, prometheus)
        if engine
        else None,
        ray_serve={
            "max_ongoing_requests": advice.max_concurrency,
            "autoscaling_config": {
                "min_replicas": 1,
                "max_replicas": most,
                "target_ongoing_requests": advice.target_concurrency,
                "downscale_delay_s": cooling_s,
            },
        },
    )


def _scaled_object(
    advice: ScalingAdvice,
    deployment: DeploymentResult,
    engine: Engine,
    most: int,
    cooling_s: int,
    prometheus: str,
) -> dict[str, object] | None:
    """Requests in flight give the number of replicas. Latency catches unusually long ones."""
    gauges = [name for name, field in engine.metrics.items() if field in ("running", "waiting")]
    # Under Ray, replicas are Serve's to scale.
    if not gauges or engine.metrics_on_own_port:
        return None
    name = "-".join(re.findall(r"[a-z0-9]+", deployment.name.lower()))[:50].rstrip("-") or "engine"
    # Its ReplicaSet's hash and the pod's own, between which a long name loses the hyphen.
    pods = f'{{pod=~"{name}-[a-z0-9]+-?[a-z0-9]{{5}}"}}'

    def trigger(label: str, kind: str, query: str, threshold: float) -> dict[str, object]:
        metadata = {"serverAddress": prometheus, "query": query, "threshold": f"{threshold:.4g}"}
        return {"type": "prometheus", "name": label, "metricType": kind, "metadata": metadata}

    # Of series that repeat one another, the largest is the total.
    once = f"max without ({', '.join(REPEATING_LABELS)})"
    in_flight = " + ".join(f"sum({once} ({gauge}{pods}))" for gauge in gauges)
    triggers = [trigger("in-flight", "AverageValue", in_flight, advice.target_concurrency)]
    if advice.e2e_p95_ms and engine.latency_histogram:
        buckets = f"sum by (le) (rate({engine.latency_histogram}_bucket{pods}[2m]))"
        # With no request the quantile is NaN, which the comparison drops.
        query = f"histogram_quantile(0.95, {buckets}) >= 0 or vector(0)"
        triggers.append(trigger("e2e-p95", "Value", query, advice.e2e_p95_ms / 1e3))
    behaviour = {"scaleDown": {"stabilizationWindowSeconds": cooling_s}}
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": name},
        "spec": {
            "scaleTargetRef": {"name": name},
            "minReplicaCount": 1,
            "maxReplicaCount": most,
            "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behaviour}},
            "triggers": triggers,
        },
    }
