"""Workers on the nodes of a Ray cluster that is already running."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from inferdyno.errors import InputError
from inferdyno.measuring.links import ProcessLink

_PLACEMENT_TIMEOUT_S = 120


class RayLink:
    """The actor only relays: Ray's threads must not share a process with the measured path."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def send(self, payload: bytes) -> None:
        with suppress(self._ray.exceptions.RayError):  # `receive` reports the death.
            self._ray.get(self._actor.send.remote(payload))

    def receive(self) -> bytes:
        try:
            payload: bytes = self._ray.get(self._actor.receive.remote())
        except self._ray.exceptions.RayError:
            raise EOFError from None
        return payload

    def close(self) -> None:
        with suppress(self._ray.exceptions.RayError):
            self._ray.get(self._actor.close.remote(), timeout=5)
        self._ray.kill(self._actor)


@contextmanager
def ray_links(address: str, count: int | None) -> Iterator[list[RayLink]]:
    """`count` workers spread over the cluster, or else one on each node that has a CPU."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError(
            'Ray is missing; in a clone of inferdyno, run: pip install ".[ray]"'
        ) from None
    ours = not ray.is_initialized()
    if ours:
        if address == "local":
            raise InputError("Ray needs the address of a running cluster, or 'auto'")
        try:
            ray.init(address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {error}") from None
    try:
        yield [RayLink(ray, actor) for actor in _place_actors(ray, count)]
    finally:
        if ours:
            ray.shutdown()


def _place_actors(ray: Any, count: int | None) -> list[Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    cores = {n["NodeID"]: int(n["Resources"].get("CPU", 0)) for n in ray.nodes() if n["Alive"]}
    # A first core on every node, then a second, and so on.
    seats = [node for turn in range(max(cores.values())) for node in cores if cores[node] > turn]
    count = count or len(set(seats)) or 1
    if count > len(seats):
        raise InputError(f"{count} workers need a CPU each, and the Ray cluster has {len(seats)}")
    relay = ray.remote(num_cpus=1, max_concurrency=3)(ProcessLink)
    actors = [
        relay.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
        for node in seats[:count]
    ]
    try:
        ray.get([actor.__ray_ready__.remote() for actor in actors], timeout=_PLACEMENT_TIMEOUT_S)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(
            f"Ray could not start the workers; each needs a free CPU and inferdyno: {cause}"
        ) from None
    return actors
