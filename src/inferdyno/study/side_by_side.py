"""Measuring several deployments at once, each on GPUs of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from inferdyno.engines import ENGINES
from inferdyno.records import Gpu
from inferdyno.spec import Deployment
from inferdyno.targets.gpus import choose_gpus


def run_side_by_side(
    deployments: dict[str, Deployment],
    run: Callable[[str, list[Gpu]], None],
    stop: threading.Event,
) -> None:
    """One that keeps to no GPU runs alone. `stop` is set when the others must end early."""
    waiting = dict(deployments)
    running: dict[Future[None], list[Gpu]] = {}
    with ThreadPoolExecutor(max(1, len(waiting))) as threads:
        try:
            while waiting or running:
                for name, deployment in list(waiting.items()):
                    gpus = choose_gpus(deployment, [g for own in running.values() for g in own])
                    held = (
                        gpus if gpus and ENGINES[deployment.engine or ""].keeps_to_its_gpus else []
                    )
                    if not running or (held and all(running.values())):
                        del waiting[name]
                        running[threads.submit(run, name, gpus or [])] = held
                for finished in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[finished]
                    finished.result()
        except BaseException:
            stop.set()
            raise
