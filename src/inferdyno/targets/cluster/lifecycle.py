"""Rendering a deployment's objects; and applying them, observing them and removing them."""

import re
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from inferdyno.engines.protocol import LOOPBACK, Objection
from inferdyno.errors import DeploymentError, WorkerLostError, suggest
from inferdyno.evidence.nvidia_smi import SmiGpus
from inferdyno.evidence.sampler import Source
from inferdyno.records import Placement
from inferdyno.targets import container as containers
from inferdyno.targets.cluster import placement, pods, status, tenancy
from inferdyno.targets.cluster.kubectl import Kubectl, Object
from inferdyno.targets.cluster.outpost import furnish
from inferdyno.targets.cluster.resource import Resource
from inferdyno.targets.cluster.tunnel import Tunnel
from inferdyno.targets.cluster.watch import Watch
from inferdyno.targets.container import METRICS_PORT, PORT, Container, container_for
from inferdyno.targets.processes import output_of
from inferdyno.targets.protocol import Order, Running, Target, Workshop
from inferdyno.yaml_text import to_yaml

_SHORTEST_DEADLINE_S = 5
# For the API server to learn of a pod's end.
_NEWS_S = 2.0


@dataclass(frozen=True)
class Cluster(Target):
    resource: Resource

    def objections(self, order: Order) -> Iterator[Objection]:
        deployment, target, container = (
            order.deployment,
            order.deployment.target,
            container_for(order),
        )
        if not target.context:
            yield "target.context", "name kubectl's context: the current one is never assumed"
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", target.namespace):
            yield "target.namespace", "expected lower-case letters, digits and hyphens"
        if target.deadline < _SHORTEST_DEADLINE_S:
            yield "target.deadline", "that is too short to be renewed in time"
        if target.docker_args:
            yield "target.docker_args", "this is for docker; on a cluster use `patch`"
        if order.client.ray:
            yield "target.load", "it has its own place for the load, so drop client.ray"
        for key, path in containers.files_of(deployment).items():
            if not (path.startswith(f"{containers.CACHE}/") and target.model_cache):
                where = f"a path under {containers.CACHE}, in the volume target.model_cache"
                yield (
                    key,
                    f"the cluster cannot read this machine's files; name a hub id, or {where}",
                )
        yield from (
            containers.unpinned("target.client_image", target.client_image)
            if target.client_image
            else ()
        )
        yield from placement.objections(order, container.accelerators)
        if unfit := list(self.resource.objections(order)) or list(
            containers.objections(order, container)
        ):
            yield from unfit
            return
        try:
            yield from pods.hazards(order, container, self.manifests(order))
        except AttributeError, TypeError:
            yield "target.patch", "`metadata` and its `labels` must be keys and values"

    def lacks(self, order: Order) -> Iterator[Objection]:
        if not shutil.which("kubectl"):
            yield "target.kind", "the program 'kubectl' is missing"
        elif context := order.deployment.target.context:
            try:
                known = output_of(["kubectl", "config", "get-contexts", "-o=name"]).splitlines()
            except DeploymentError as error:
                yield "target.context", str(error)
                return
            if context not in known:
                yield (
                    "target.context",
                    f"kubectl has no context '{context}'; {suggest(context, known)}",
                )

    def manifests(self, order: Order, job_uid: str = pods.UNKNOWN_UID) -> list[Object]:
        return [
            pods.load_job(order),
            *self.resource.manifests(order, container_for(order), job_uid),
        ]

    def render(self, order: Order) -> str:
        note = "# The cluster gives the Job its uid, which `run` writes in place of the zeros.\n"
        return note + to_yaml(self.manifests(order))

    @contextmanager
    def start(self, order: Order, shop: Workshop) -> Iterator[Running]:
        target, container = order.deployment.target, container_for(order)
        kubectl = Kubectl(target.context or "", target.namespace)
        containers.note_launch(shop, order, container)
        shop.record.config = {"manifests.yaml": shop.redact(to_yaml(self.manifests(order)))}
        with _masking_errors(shop), ExitStack() as stack:
            ours = tenancy.Tenancy(kubectl, shop.folder, target.deadline)
            stack.callback(_vacate, ours, shop, target.deadline)
            watch = stack.enter_context(closing(Watch(kubectl, order, shop, self.resource)))
            shop.doing(f"creating {pods.name_of(order)} in {target.context}")
            job_uid = ours.open(pods.load_job(order))
            # All that can fail without a GPU is done before one is asked for.
            watch.wait_for(pods.LOAD)
            for variable in target.secrets:
                shop.redact.add(
                    [output_of([*watch.inside(pods.LOAD), "printenv", variable]).strip()]
                )
            shop.doing("preparing the load's pod")
            threads = ThreadPoolExecutor(1)
            stack.callback(threads.shutdown, wait=False)
            furnishing = threads.submit(furnish, watch.inside(pods.LOAD), order, shop.scratch)
            while not wait([furnishing], 0.1).done:
                shop.tick(watch)
            workplace, far_end = furnishing.result()
            for manifest in self.manifests(order, job_uid)[1:]:
                ours.create(manifest)
            watch.wait_for(pods.ENGINE)
            watch.follow()
            tunnel = stack.enter_context(closing(Tunnel(far_end)))
            address, pod = self._address(kubectl, order, shop, watch), watch.pods[pods.ENGINE]
            shop.record.placement = _placement(kubectl, order, container, watch)

            def once_ready() -> list[Source]:
                watch.copy_logs()
                containers.note_revisions(shop, order, lambda c: watch.output_in(pods.ENGINE, c))
                if not container.accelerators or placement.resource_of(order) != "nvidia.com/gpu":
                    return []
                watched = stack.enter_context(closing(SmiGpus(watch.inside(pods.ENGINE))))
                shop.record.gpus = watched.gpus
                return [watched] if watched.gpus else []

            host = f"[{address}]" if ":" in address else address
            metrics_port = tunnel.forward(pod["status"]["podIP"], METRICS_PORT)
            running = Running(
                described=container.described,
                process=watch,
                began=watch.began or time.monotonic(),
                url=f"http://{LOOPBACK}:{tunnel.forward(address, PORT)}",
                metrics_url=f"http://{LOOPBACK}:{metrics_port}",
                workplace=workplace,
                load_url=f"http://{host}:{PORT}" if target.load == "cluster" else None,
                once_ready=once_ready,
            )
            try:
                yield running
            except WorkerLostError as error:
                # The next deployment has a pod and a line of its own, so the study can go on.
                watch.check_alive(_NEWS_S)
                raise DeploymentError(f"{error}, or its `kubectl exec` was cut off") from None

    def remove_leftovers(self, folder: Path) -> None:
        tenancy.remove_leftovers(folder)

    def _address(self, kubectl: Kubectl, order: Order, shop: Workshop, watch: Watch) -> str:
        """Its Service's, which an operator may create a moment after the pods are ready."""
        while True:
            with suppress(DeploymentError, KeyError):
                service = kubectl.get("service", pods.name_of(order) + self.resource.service_suffix)
                address: str = service["spec"]["clusterIP"]
                return watch.pods[pods.ENGINE]["status"]["podIP"] if address == "None" else address
            watch.check_alive(0.5)
            shop.tick(watch)


@contextmanager
def _masking_errors(shop: Workshop) -> Iterator[None]:
    """The API server repeats the values that it refuses."""
    try:
        yield
    except DeploymentError as error:
        error.args = (shop.redact(str(error)),)
        raise


def _vacate(ours: tenancy.Tenancy, shop: Workshop, deadline_s: float) -> None:
    shop.doing("removing its objects")
    try:
        ours.close()
        shop.record.stopped_cleanly = True
    except DeploymentError as error:
        shop.record.stopped_cleanly = False
        remedy = (
            f"the cluster will within {deadline_s / 60:.3g} minutes, or use `inferdyno cleanup`"
        )
        shop.notify(shop.redact(f"its objects could not all be removed ({error}); {remedy}"))


def _placement(kubectl: Kubectl, order: Order, container: Container, watch: Watch) -> Placement:
    target, engine, load = order.deployment.target, watch.pods[pods.ENGINE], watch.pods[pods.LOAD]

    def labels_of_node(pod: Object) -> dict[str, str]:
        """Empty without the right to read nodes."""
        with suppress(DeploymentError, KeyError):
            return dict(kubectl.get("node", pod["spec"]["nodeName"])["metadata"]["labels"])
        return {}

    ours, theirs = labels_of_node(engine), labels_of_node(load)
    zone, load_zone = (each.get("topology.kubernetes.io/zone") for each in (ours, theirs))
    in_a_pod = f"a pod on {load['spec']['nodeName']}" + f", in {load_zone}" * bool(load_zone)
    image_id = status.container_status(engine, pods.ENGINE).get("imageID", "")
    # A webhook may have put a sidecar first.
    images = {each["name"]: each.get("image") for each in engine["spec"]["containers"]}
    return Placement(
        kind=target.kind,
        context=target.context,
        namespace=target.namespace,
        node=engine["spec"]["nodeName"],
        instance_type=ours.get(placement.INSTANCE_TYPE),
        zone=zone,
        image=images.get(pods.ENGINE) or container.image,
        image_digest=image_id.rpartition("@")[2] or None,
        client=in_a_pod if target.load == "cluster" else "this machine, through the API server",
    )
