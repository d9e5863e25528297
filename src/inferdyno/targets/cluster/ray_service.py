"""KubeRay's RayService: a head that runs no tasks, and one worker with the accelerators."""

import json
import re
from collections.abc import Iterator

import yaml

from inferdyno.engines.protocol import Objection
from inferdyno.errors import DeploymentError
from inferdyno.targets.cluster import pods
from inferdyno.targets.cluster.kubectl import Object
from inferdyno.targets.cluster.resource import Resource
from inferdyno.targets.container import METRICS_PORT, PORT, Container
from inferdyno.targets.protocol import Order

# Serve's actors each reserve a CPU that they mostly leave idle.
_WORKER_CPUS = "8"
# Ray's image runs as a user of this group, and a new volume belongs to root.
_VOLUME_OWNER = {"fsGroup": 100, "fsGroupChangePolicy": "OnRootMismatch"}
_HEAD_PORTS = {"gcs-server": 6379, "dashboard": 8265, "serve": PORT, "metrics": METRICS_PORT}


class RayService(Resource):
    kind = "RayService"
    service_suffix = "-serve-svc"
    log_command = ("sh", "-c", "cat /tmp/ray/session_latest/logs/worker-*")

    def objections(self, order: Order) -> Iterator[Objection]:
        if order.engine.name != "ray-serve":
            yield "target.kind", f"Ray Serve runs vLLM, and not {order.engine.name}; use kubernetes"

    def manifests(self, order: Order, container: Container, job_uid: str) -> list[Object]:
        application = {
            "name": "llm",
            "import_path": "ray.serve.llm:build_openai_app",
            "route_prefix": "/",
            "args": {"llm_configs": list(map(json.loads, container.described.config.values()))},
        }
        ports = [{"name": name, "containerPort": port} for name, port in _HEAD_PORTS.items()]
        head = {
            "name": pods.HEAD,
            "image": container.image,
            "ports": ports,
            # Without the volume of models, it keeps the little that it downloads at home.
            "env": [e for e in pods.environment(order, container) if e["name"] != "HF_HUB_CACHE"],
            "resources": {"requests": {"cpu": "2", "memory": "8Gi"}},
        }
        head_pod = {"enableServiceLinks": False, "containers": [head]}
        owner = _VOLUME_OWNER if order.deployment.target.model_cache else {}
        worker = pods.engine_pod(order, container, {"ports": ports[2:]}, securityContext=owner)
        version = re.search(r":(\d+\.\d+\.\d+)", container.image)
        cluster = {
            **({"rayVersion": version[1]} if version else {}),
            "enableInTreeAutoscaling": False,
            "headGroupSpec": {
                "rayStartParams": {"num-cpus": "0", "num-gpus": "0"},
                "template": pods.template(
                    order, pods.HEAD, head_pod, order.deployment.target.patch.head
                ),
            },
            "workerGroupSpecs": [
                {
                    "groupName": pods.ENGINE,
                    **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), 1),
                    "rayStartParams": {"num-cpus": _WORKER_CPUS},
                    "template": worker,
                }
            ],
        }
        spec = {
            "serveConfigV2": yaml.safe_dump({"applications": [application]}, sort_keys=False),
            # Or some connections would go through the head's proxy, and take a hop more.
            "excludeHeadPodFromServeSvc": True,
            "rayClusterConfig": cluster,
        }
        return [
            pods.with_resource_patch(
                order, pods.owned(order, "ray.io/v1", self.kind, spec, job_uid)
            )
        ]

    def not_ready(self, resource: Object) -> str | None:
        """Its proxy and its pods' probes pass long before the model is loaded."""
        status = resource.get("status", {})
        applications = [
            application
            for stage in ("activeServiceStatus", "pendingServiceStatus")
            for application in status.get(stage, {}).get("applicationStatuses", {}).values()
        ]
        for each in applications:
            parts = each.get("serveDeploymentStatuses", {}).values()
            told = " ".join(filter(None, (part.get("message") for part in (each, *parts))))
            if each.get("status") == "DEPLOY_FAILED":
                raise DeploymentError(f"Serve could not deploy it: {told[-2000:]}")
            if each.get("status") != "RUNNING":
                return f"Serve is {each.get('status', 'starting')}" + f": {told[:300]}" * bool(told)
        return None if applications else "Serve has no application yet"
