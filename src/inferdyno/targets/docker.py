"""An engine in a container on this machine, through the user's own `docker`."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from msgspec.structs import asdict

from inferdyno.engines.protocol import LOOPBACK, Objection
from inferdyno.errors import DeploymentError
from inferdyno.evidence.nvml import NvmlGpus
from inferdyno.evidence.sampler import Source
from inferdyno.records import Gpu, Placement
from inferdyno.redaction import VARIABLE_IN_A_FLAG, holds_a_secret
from inferdyno.spec import Target as TargetSpec
from inferdyno.targets import container as containers
from inferdyno.targets import gpus
from inferdyno.targets.container import Container, container_for
from inferdyno.targets.local import warn_of_company
from inferdyno.targets.network import open_network
from inferdyno.targets.processes import LocalHost, output_of
from inferdyno.targets.protocol import Order, Running, Target, Workshop
from inferdyno.variables import REFERENCE, expand_variables, saved_hub_token

_OWN_KEYS = ("kind", "image", "program", "model_cache", "docker_args")
# Each of these would open it to other machines, or put it beyond inferdyno's reach.
_REFUSED_FLAGS = (
    "--publish", "--publish-all", "--network", "--net", "--detach", "--restart", "--cidfile",
    "--rm",
)  # fmt: skip
# Alone, or after those that take no value, as in -itd.
_REFUSED_SHORT_FLAGS = re.compile(r"-[itq]*[pPd]")
# Not the user's own hub cache, in which a container would leave files that belong to root.
_USUAL_VOLUME = "inferdyno-models"
_ENV_FLAG = re.compile(r"--env|-[itq]*e")
_ID_FILES = ".container-{}-"
# `render` leaves it out, so that `cleanup` spares a container that was started from what it prints.
_STARTED_BY_RUN = "inferdyno/started-by=run"


class Docker(Target):
    def objections(self, order: Order) -> Iterator[Objection]:
        target, usual = order.deployment.target, asdict(TargetSpec(kind="docker"))
        for key, value in asdict(target).items():
            if key not in _OWN_KEYS and value != usual[key]:
                yield f"target.{key}", "this is for a cluster"
        for flag in (each.partition("=")[0] for each in target.docker_args):
            if flag in _REFUSED_FLAGS or _REFUSED_SHORT_FLAGS.match(flag):
                yield (
                    "target.docker_args",
                    f"{flag}: inferdyno keeps the container on loopback, and removes it",
                )
        if order.deployment.settings.device == "tpu":
            yield "target.kind", "a TPU needs the target kubernetes, or local"
        yield from containers.objections(order, container_for(order))

    def lacks(self, order: Order) -> Iterator[Objection]:
        if not shutil.which("docker"):
            yield "target.kind", "the program 'docker' is missing"
        yield from gpus.objections(order.deployment)

    def render(self, order: Order) -> str:
        command = _command(
            order, container_for(order), containers.PORT, gpus.presumed(order.deployment)
        )
        note = "# `run` picks the port and the GPUs, and adds --cidfile and a label of its own."
        return f"{note}\n{shlex.join(command)}"

    @contextmanager
    def start(self, order: Order, shop: Workshop) -> Iterator[Running]:
        container, record = container_for(order), shop.record
        containers.note_launch(shop, order, container)
        record.placement = Placement(kind="docker", image=container.image, client="this machine")
        # A copy of a folder in use must not end the original's container.
        id_file = shop.folder / (_ID_FILES.format(shop.folder.stat().st_ino) + secrets.token_hex(8))
        if "/" in (cache := _cache_of(order)):
            Path(cache).mkdir(parents=True, exist_ok=True)
        shop.doing(f"starting {container.image}")
        warn_of_company(shop)
        watched, host = (
            NvmlGpus(record.gpus),
            LocalHost(shop.folder, shop.scratch, shop.log, shop.redact),
        )

        def once_ready() -> list[Source]:
            assert record.placement
            watched.claim(set)
            record.placement.image_digest = _digest_of(id_file.read_text())
            inside = ["docker", "exec", id_file.read_text()]
            containers.note_revisions(shop, order, lambda command: _try([*inside, *command]))
            return [watched] if watched.gpus else []

        with open_network(confine=False) as network:
            docker, run, *rest = _command(order, container, network.port, record.gpus)
            command, url = (
                [docker, run, f"--cidfile={id_file}", f"--label={_STARTED_BY_RUN}", *rest],
                f"http://{LOOPBACK}:{network.port}",
            )
            env = expand_variables({name: container.env[name] for name in _private(container)})
            env |= _split_off_secrets(order.deployment.target.docker_args)[1]
            if not os.environ.get("HF_TOKEN") and (saved := saved_hub_token(os.environ)):
                shop.redact.add(saved)
                env.setdefault("HF_TOKEN", saved[0])
            try:
                with host.start(command, env, shutdown_s=1) as process:
                    try:
                        yield Running(
                            described=container.described,
                            process=process,
                            began=time.monotonic(),
                            url=url,
                            metrics_url=url,
                            once_ready=once_ready,
                        )
                    finally:
                        _ask_to_stop(id_file, order.engine.shutdown_s)
            finally:
                record.stopped_cleanly = _remove(id_file)
                if not record.stopped_cleanly:
                    shop.notify("its container could not be removed: run `inferdyno cleanup`")

    def remove_leftovers(self, folder: Path) -> None:
        for id_file in folder.glob(_ID_FILES.format(folder.stat().st_ino) + "*"):
            _remove(id_file)


def find_containers(labels: dict[str, str]) -> list[tuple[str, str]]:
    """The id and the study of each."""
    filters = [f"--filter=label={name}={value}" for name, value in labels.items()]
    filters.append(f"--filter=label={_STARTED_BY_RUN}")
    form = f'--format={{{{.ID}}}} {{{{.Label "{containers.STUDY_LABEL}"}}}}'
    lines = output_of(["docker", "ps", "--all", *filters, form]).splitlines()
    return [(found, study) for found, _, study in (line.partition(" ") for line in lines)]


def remove_container(container_id: str) -> None:
    try:
        output_of(["docker", "rm", "--force", container_id])
    except DeploymentError as error:
        if not any(
            gone in str(error).lower() for gone in ("no such container", "already in progress")
        ):
            raise


def _command(order: Order, container: Container, port: int, chosen: list[Gpu]) -> list[str]:
    """A private value reaches the container through docker's environment, and not its arguments."""
    private = _private(container)
    env = [name if name in private else f"{name}={value}" for name, value in container.env.items()]
    devices = ",".join(gpu.uuid or str(gpu.index) for gpu in chosen)
    files = containers.files_of(order.deployment).values()
    mounts = dict(mount for path in files for mount in _mounts_for(Path(path)))
    return [
        "docker", "run", "--rm", "--init",
        *(f"--label={name}={value}" for name, value in containers.labels_of(order).items()),
        f"--publish={LOOPBACK}:{port}:{containers.PORT}",
        *([f'--gpus="device={devices}"'] if chosen else []),
        f"--shm-size={containers.SHARED_MEMORY_GIB}g",
        f"--volume={_cache_of(order)}:{containers.CACHE}",
        *(f"--volume={source}:{inside}:ro" for inside, source in mounts.items()),
        *(f"--env={each}" for each in dict.fromkeys([*env, "HF_TOKEN"])),
        *_split_off_secrets(order.deployment.target.docker_args)[0],
        f"--entrypoint={container.command[0]}",
        container.image,
        *container.command[1:],
    ]  # fmt: skip


def _private(container: Container) -> list[str]:
    return [k for k, v in container.env.items() if holds_a_secret(k, v) or REFERENCE.search(v)]


def _split_off_secrets(docker_args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The flags, with `-e KEY=VALUE` as `-e KEY`; and those variables."""
    flags, variables = [], {}
    for before, argument in pairwise(["", *docker_args]):
        joined = f"--env={argument}" if _ENV_FLAG.fullmatch(before) else argument
        if given := VARIABLE_IN_A_FLAG.fullmatch(joined):
            flag, name, value = given.groups()
            if _ENV_FLAG.fullmatch(flag) and holds_a_secret(name, value):
                variables[name], argument = value, argument.removesuffix(f"={value}")
        flags.append(argument)
    return flags, variables


def _mounts_for(model: Path) -> Iterator[tuple[Path, Path]]:
    """Each path in the container, and its source. A hub's snapshot is only links to its blobs."""
    yield model, model
    for link in sorted(each for each in model.rglob("*") if each.is_symlink() and each.exists()):
        inside = Path(os.path.normpath(link.parent / link.readlink()))
        if not inside.is_relative_to(os.path.normpath(model)):
            yield inside, link.resolve()


def _cache_of(order: Order) -> str:
    return order.deployment.target.model_cache or _USUAL_VOLUME


def _digest_of(container_id: str) -> str | None:
    """The registry's, or the local id of an image that came from none."""
    image = _try(["docker", "inspect", "--format={{.Image}}", container_id]).strip()
    with suppress(ValueError, TypeError, IndexError):
        digests = _try(["docker", "image", "inspect", "--format={{json .RepoDigests}}", image])
        return str(json.loads(digests)[0]).rpartition("@")[2]
    return image or None


def _try(command: list[str]) -> str:
    with suppress(DeploymentError):
        return output_of(command)
    return ""


def _id_in(id_file: Path) -> str:
    """Empty until docker has made the container."""
    return id_file.read_text().strip() if id_file.exists() else ""


def _ask_to_stop(id_file: Path, within_s: float) -> None:
    if container_id := _id_in(id_file):
        with suppress(subprocess.SubprocessError, DeploymentError):
            output_of(
                ["docker", "stop", "-t", f"{within_s:.0f}", container_id], timeout_s=within_s + 30
            )


def _remove(id_file: Path) -> bool:
    try:
        if container_id := _id_in(id_file):
            remove_container(container_id)
    except DeploymentError:
        return False
    id_file.unlink(missing_ok=True)
    return True
