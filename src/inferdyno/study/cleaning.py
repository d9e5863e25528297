"""Finding and removing what a killed run left in a cluster, or in Docker."""

from pathlib import Path

import msgspec

from inferdyno.errors import DeploymentError, InputError
from inferdyno.spec import Study
from inferdyno.study.reading import load_study
from inferdyno.targets import docker as containers
from inferdyno.targets.cluster import tenancy
from inferdyno.targets.cluster.kubectl import KINDS, Kubectl, Receipt
from inferdyno.targets.container import OURS, STUDY_LABEL, label_value


class Leftover(msgspec.Struct, frozen=True):
    # `docker`, or a context and a namespace.
    place: str
    kind: str
    name: str
    study: str
    removed: bool


def cleanup(
    study: str | Path | Study | None = None,
    *,
    context: str | None = None,
    namespace: str = "default",
    docker: bool = False,
    remove: bool | None = None,
) -> list[Leftover]:
    """What inferdyno labelled: of one study, in its targets; or of all, in one namespace or Docker.

    One study's are removed, and all studies' only listed, unless `remove` says otherwise. It
    cannot tell a run that is still going from one that was killed.
    """
    if bool(study) == bool(context or docker):
        raise InputError("name a study, or else --context or --docker")
    labels, clusters = dict(OURS), [Kubectl(context, namespace)] if context else []
    if study:
        checked = load_study(study, on_this_machine=False)
        launched = [each for each in checked.deployments.values() if each.engine]
        labels[STUDY_LABEL], docker = (
            label_value(checked.name),
            any(d.target.kind == "docker" for d in launched),
        )
        clusters = [
            Kubectl(d.target.context or "", d.target.namespace) for d in launched if d.on_a_cluster
        ]
    removing = bool(study) if remove is None else remove
    found = [
        each
        for kubectl in dict.fromkeys(clusters)
        for each in _in_cluster(kubectl, labels, removing)
    ]
    for container_id, of_study in containers.find_containers(labels) if docker else ():
        if removing:
            containers.remove_container(container_id)
        found.append(Leftover("docker", "container", container_id, of_study, removing))
    return found


def _in_cluster(kubectl: Kubectl, labels: dict[str, str], removing: bool) -> list[Leftover]:
    found: dict[Receipt, str] = {}
    for kind in reversed(KINDS):
        try:
            items = kubectl.items(kind, labels)
        except DeploymentError as error:
            if "doesn't have a resource type" not in str(error):
                raise
            items = []
        # An operator copies labels to what it makes, and removes that itself.
        found |= {
            Receipt.of(kind, each): each["metadata"]["labels"].get(STUDY_LABEL, "")
            for each in items
            if all(owner["kind"] == "Job" for owner in each["metadata"].get("ownerReferences", ()))
        }
    if removing:
        tenancy.remove(kubectl, list(found))
    place = f"{kubectl.context}/{kubectl.namespace}"
    return [Leftover(place, each.kind, each.name, study, removing) for each, study in found.items()]
