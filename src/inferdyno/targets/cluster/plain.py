"""A Deployment of one replica, behind a Service."""

import math
from collections.abc import Iterator

from inferdyno.engines.protocol import Objection
from inferdyno.targets.cluster import pods
from inferdyno.targets.cluster.kubectl import Object
from inferdyno.targets.cluster.resource import Resource
from inferdyno.targets.container import PORT, Container
from inferdyno.targets.protocol import Order

_PROBE_EVERY_S = 5
# A saturated engine answers late, and must not be taken out of its Service for that.
_LATE_PROBES_FORGIVEN = 60


class PlainDeployment(Resource):
    kind = "Deployment"

    def objections(self, order: Order) -> Iterator[Objection]:
        if order.deployment.target.patch.head:
            yield "target.patch.head", "only the target rayservice has a head"

    def manifests(self, order: Order, container: Container, job_uid: str) -> list[Object]:
        engine, load = (pods.labels_for(order, role) for role in (pods.ENGINE, pods.LOAD))
        probe = {
            "httpGet": {"path": f"/{order.engine.health_path}", "port": PORT},
            "periodSeconds": _PROBE_EVERY_S,
            "timeoutSeconds": _PROBE_EVERY_S,
        }
        tries = math.ceil(order.deployment.start_timeout / _PROBE_EVERY_S) + 1
        own = {
            "command": list(map(pods.literal, container.command[:1])),
            "args": list(map(pods.literal, container.command[1:])),
            "ports": [{"name": "http", "containerPort": PORT}],
            "startupProbe": probe | {"failureThreshold": tries},
            "readinessProbe": probe | {"failureThreshold": _LATE_PROBES_FORGIVEN},
        }
        service = {
            "type": "ClusterIP",
            "selector": engine,
            "ports": [{"name": "http", "port": PORT}],
        }
        # The engine asks for no key, and has pages that control it.
        policy = {
            "podSelector": {"matchLabels": engine},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": load}}]}],
        }
        deployment = {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": engine},
            "template": pods.engine_pod(order, container, own),
        }
        return [
            pods.owned(order, "v1", "Service", service, job_uid),
            pods.owned(order, "networking.k8s.io/v1", "NetworkPolicy", policy, job_uid),
            pods.with_resource_patch(
                order, pods.owned(order, "apps/v1", self.kind, deployment, job_uid)
            ),
        ]
