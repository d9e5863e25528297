"""What the manifests of every kind of resource are made of."""

import platform
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from inferdyno.engines.protocol import Objection
from inferdyno.redaction import (
    Redactor,
    names_a_secret,
    secrets_in,
    secrets_in_command,
    secrets_in_manifest,
)
from inferdyno.targets import container as containers
from inferdyno.targets.cluster import placement
from inferdyno.targets.cluster.kubectl import Object
from inferdyno.targets.container import Container
from inferdyno.targets.protocol import Order
from inferdyno.variables import REFERENCE
from inferdyno.yaml_text import to_yaml

ROLE_LABEL = "inferdyno/role"
# The roles of pods, and the names of their containers.
ENGINE, HEAD, LOAD = "engine", "head", "load"
UNKNOWN_UID = "00000000-0000-0000-0000-000000000000"
# KubeRay adds -serve-svc to a RayService's name, and some releases cut that to 50 characters.
_LONGEST_NAME = 40
_USUAL_WORKERS = 3
# Time to read why it failed, before it and all that it owns are deleted.
_KEPT_AFTER_FAILING_S = 20
_NOBODY = 65534
_NOT_TO_BE_MOVED = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_SECRET_AND_KEY = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*(/[\w.-]+)?", re.ASCII)
_OPENINGS = {
    "type": ("LoadBalancer", "NodePort"), "serviceType": ("LoadBalancer", "NodePort"),
    "hostNetwork": (True,), "enableIngress": (True,),
}  # fmt: skip


def name_of(order: Order) -> str:
    both = f"{order.study}\n{order.name}"
    return containers.slug(f"inferdyno {order.name} {order.study}", both, _LONGEST_NAME)


def labels_for(order: Order, role: str) -> dict[str, str]:
    return containers.labels_of(order) | {ROLE_LABEL: role}


def owned(order: Order, api_version: str, kind: str, spec: Object, job_uid: str) -> Object:
    """When the Job's deadline passes it is deleted, and takes with it all that it owns."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name_of(order), "uid": job_uid}
    metadata = _metadata(order) | {"ownerReferences": [owner]}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def with_resource_patch(order: Order, resource: Object) -> Object:
    changed: Object = patched(resource, order.deployment.target.patch.resource)
    own = resource["metadata"]
    labels = changed.get("metadata", {}).get("labels", {}) | own["labels"]
    kept = {key: resource[key] for key in ("apiVersion", "kind")}
    return changed | kept | {"metadata": changed.get("metadata", {}) | own | {"labels": labels}}


def workers_of(order: Order) -> int:
    return order.client.workers or _USUAL_WORKERS


def load_job(order: Order) -> Object:
    """A pod with nothing but Python. The load's workers are sent to it, and run in it.

    It has the engine's Secrets, so that a missing one shows before a GPU is paid for, and so
    that their values can be masked in the log of an engine that has died.
    """
    target, cores = (
        order.deployment.target,
        workers_of(order) if order.deployment.target.load == "cluster" else 0,
    )
    container = {
        "name": LOAD,
        "image": target.client_image or f"python:{platform.python_version()}-slim",
        "command": ["sleep", "infinity"],
        "env": [{"name": "HOME", "value": "/tmp"}, *_from_secrets(order)],
        # No limit on its CPU, since being throttled would delay its requests.
        "resources": {
            "requests": {"cpu": str(cores or "100m"), "memory": f"{512 * (cores + 1)}Mi"}
        },
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(order),
        "spec": {
            "activeDeadlineSeconds": round(target.deadline),
            "ttlSecondsAfterFinished": min(_KEPT_AFTER_FAILING_S, round(target.deadline / 10)),
            "backoffLimit": 0,
            "template": template(order, LOAD, spec, target.patch.load),
        },
    }


def engine_pod(order: Order, container: Container, own: Object, **of_the_pod: Object) -> Object:
    """`own` has the fields of its container that depend on the kind of resource."""
    claim, count = order.deployment.target.model_cache, container.accelerators
    resource = placement.resource_of(order)
    memory = {"medium": "Memory", "sizeLimit": f"{containers.SHARED_MEMORY_GIB}Gi"}
    cache = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
    fields = {
        "name": ENGINE,
        "image": container.image,
        **own,
        "env": environment(order, container),
        "resources": {"limits": {resource: count}} if count else {},
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": "models", "mountPath": containers.CACHE},
        ],
    }
    spec = {
        "nodeSelector": placement.node_selector(order, count),
        "tolerations": [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
        * bool(count),
        "terminationGracePeriodSeconds": round(order.engine.shutdown_s),
        # A Service named vllm would otherwise set VLLM_PORT.
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        **of_the_pod,
        "containers": [fields],
        "volumes": [{"name": "shm", "emptyDir": memory}, {"name": "models", **cache}],
    }
    spec = {key: value for key, value in spec.items() if value not in ({}, [])}
    return template(order, ENGINE, spec, order.deployment.target.patch.pod)


def environment(order: Order, container: Container) -> list[Object]:
    plain = {k: v for k, v in container.env.items() if k not in order.deployment.target.secrets}
    return [{"name": k, "value": literal(v)} for k, v in plain.items()] + _from_secrets(order)


def _from_secrets(order: Order) -> list[Object]:
    entries = []
    for variable, reference in order.deployment.target.secrets.items():
        name, _, key = reference.partition("/")
        source = {"secretKeyRef": {"name": name, "key": key or variable}}
        entries.append({"name": variable, "valueFrom": source})
    return entries


def literal(text: str) -> str:
    """Kubernetes would expand $(NAME), and halve $$."""
    return text.replace("$", "$$")


def template(order: Order, role: str, spec: Object, patch: Object) -> Object:
    pod: Object = patched({"metadata": {"annotations": _NOT_TO_BE_MOVED}, "spec": spec}, patch)
    metadata = pod.get("metadata", {})
    return pod | {
        "metadata": metadata | {"labels": metadata.get("labels", {}) | labels_for(order, role)}
    }


def patched(base: Any, patch: Any, field: str = "") -> Any:
    """Mappings merge, null removes, lists of named things merge by name, and tolerations by key."""
    if isinstance(patch, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        merged |= {key: patched(merged.get(key), value, key) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if field == "tolerations" and isinstance(base, list) and isinstance(patch, list):
        keys = [fields.get("key") for fields in _mappings_in(patch)]
        return [each for each in base if each["key"] not in keys] + patch
    if _has_names(base) and _has_names(patch):
        ours, theirs = ({each["name"]: each for each in own} for own in (base, patch))
        return list(patched(ours, theirs).values())
    return patch


def hazards(order: Order, container: Container, manifests: list[Object]) -> Iterator[Objection]:
    """A secret in a manifest, a way in from outside the cluster, or a second replica."""
    secrets = list(_written_secrets(order, container))
    yield from secrets
    if not secrets and Redactor(())(text := to_yaml(manifests)) != text:
        yield "target", "a hub token would be written into a manifest; use target.secrets"
    for fields in _mappings_in(manifests):
        for key in fields:
            if key in ("hostPort", "nodePort", "externalIPs") or fields[key] in _OPENINGS.get(
                key, ()
            ):
                yield "target.patch", f"{key} would open the engine beyond the cluster"
    for fields in _mappings_in(order.deployment.target.patch.resource):
        for key in ("replicas", "minReplicas", "maxReplicas"):
            if fields.get(key) not in (None, 1):
                yield "target.patch.resource", f"{key} must be 1: one replica is watched and priced"


def _written_secrets(order: Order, container: Container) -> Iterator[Objection]:
    """No objection repeats the value."""
    deployment = order.deployment
    for name, value in deployment.env.items():
        is_private = names_a_secret(name) or REFERENCE.search(value) or secrets_in(value)
        if is_private and name not in deployment.target.secrets:
            yield (
                f"env.{name}",
                f"it would be written into a manifest; name its Secret as target.secrets.{name}",
            )
    if secrets_in_command([*container.command, *deployment.args]):
        yield (
            "args",
            "a key would be written into a manifest; give it as a variable, in target.secrets",
        )
    for name, reference in deployment.target.secrets.items():
        if not _SECRET_AND_KEY.fullmatch(reference):
            yield f"target.secrets.{name}", "expected a Secret's NAME or NAME/KEY, not its value"
    for part, patch in asdict(deployment.target.patch).items():
        if secrets_in_manifest(patch):
            yield (
                f"target.patch.{part}",
                "a key would be written into a manifest; use valueFrom, and $(NAME) in a command",
            )


def _metadata(order: Order) -> Object:
    return {
        "name": name_of(order),
        "namespace": order.deployment.target.namespace,
        "labels": containers.labels_of(order),
    }


def _has_names(items: object) -> bool:
    return (
        bool(items)
        and isinstance(items, list)
        and all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in items)
    )


def _mappings_in(value: object) -> Iterator[Object]:
    if isinstance(value, dict):
        yield value
    for child in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from _mappings_in(child)
