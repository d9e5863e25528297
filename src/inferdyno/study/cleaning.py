"""Finding and removing what a killed run left in a cluster, or in Docker."""

import warnings
from collections.abc import Callable
from pathlib import Path

import msgspec

from inferdyno.errors import DeploymentError, InputError
from inferdyno.readers.convert import Converter
from inferdyno.spec import Study
from inferdyno.study.reading import load_study
from inferdyno.study.unfolding import study_tree, unfold
from inferdyno.targets import docker as containers
from inferdyno.targets.cluster import tenancy
from inferdyno.targets.cluster.kubectl import KINDS, Kubectl, Object, Receipt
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
    on_warning: Callable[[str], None] = warnings.warn,
) -> list[Leftover]:
    """What inferdyno created: of one study, in its targets; or of all, in one namespace or Docker.

    One study's are removed, and all studies' only listed, unless `remove` says otherwise. It
    cannot tell a run that is still going from one that was killed. `on_warning` is told of each
    kind of object that may not be listed.
    """
    if bool(study) == bool(context or docker):
        raise InputError("name a study, or else --context or --docker")
    labels, clusters = dict(OURS), [Kubectl(context, namespace)] if context else []
    if study:
        checked = _as_written(study)
        launched = [each for each in checked.deployments.values() if not each.url]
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
        for each in _in_cluster(kubectl, labels, removing, on_warning)
    ]
    for container_id, of_study in containers.find_containers(labels) if docker else ():
        if removing:
            containers.remove_container(container_id)
        found.append(Leftover("docker", "container", container_id, of_study, removing))
    return found


def _as_written(study: str | Path | Study) -> Study:
    """Only its name and its targets matter here, and the files that it names may have gone."""
    converter = Converter()
    written: Study = converter.convert(unfold(study_tree(study), converter.problems), Study)
    if converter.problems or any(
        each.on_a_cluster and not (each.target.context and each.target.namespace)
        for each in written.deployments.values()
    ):
        return load_study(study, on_this_machine=False)  # It says what is wrong, and where.
    return written


def _in_cluster(
    kubectl: Kubectl, labels: dict[str, str], removing: bool, on_warning: Callable[[str], None]
) -> list[Leftover]:
    listed: dict[str, list[Object]] = {}
    forbidden: dict[str, DeploymentError] = {}
    for kind in reversed(KINDS):
        try:
            listed[kind] = kubectl.own_items(kind, labels)
        except DeploymentError as error:
            if "(Forbidden)" in str(error):
                forbidden[kind] = error
            elif "doesn't have a resource type" not in str(error):
                raise
    if forbidden and not listed:
        raise forbidden.popitem()[1]
    place = f"{kubectl.context}/{kubectl.namespace}"
    for kind in forbidden:
        on_warning(f"no {kind} was looked for in {place}: listing them is forbidden")
    found = {
        Receipt.of(kind, each): each["metadata"]["labels"].get(STUDY_LABEL, "")
        for kind, items in listed.items()
        for each in items
    }
    if removing:
        tenancy.remove(kubectl, list(found))
    return [Leftover(place, each.kind, each.name, study, removing) for each, study in found.items()]
