"""Bringing a deployment up, launched or merely reached, for as long as it is measured."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

from inferdyno.engines import ENGINES
from inferdyno.engines.dialect import GUESSES, PATHS, Dialect
from inferdyno.engines.protocol import LOOPBACK
from inferdyno.load.chunks import error_text
from inferdyno.load.route import Route
from inferdyno.measuring.discovery import list_models
from inferdyno.measuring.messages import Endpoint
from inferdyno.records import LaunchRecord
from inferdyno.redaction import Redactor
from inferdyno.spec import Api, Deployment
from inferdyno.store.folder import RunFolder
from inferdyno.study.access import expand_variables, route_of, secrets_of
from inferdyno.targets import local

_POLL_S = 0.1
_NOT_READY_YET = (502, 503)
_DISCOVERY_TIMEOUT_S = 15.0


@dataclass(frozen=True)
class Served:
    endpoint: Endpoint
    dialects: Sequence[Dialect]
    # Raises DeploymentError if the engine has died, or does within so many seconds.
    check_alive: Callable[[float], None]


def reach(deployment: Deployment, record: LaunchRecord) -> Served:
    route = route_of(deployment, deployment.url or "")
    redact = Redactor(secrets_of(deployment))
    record.url, record.proxy = redact(route.url), route.public_proxy
    model = deployment.model or list_models(route, redact, _DISCOVERY_TIMEOUT_S)[0]
    record.served_model = model
    return Served(_endpoint(deployment, route, model, GUESSES[0]), GUESSES, lambda _: None)


@contextmanager
def launch(
    name: str,
    deployment: Deployment,
    api: Api,
    folder: RunFolder,
    record: LaunchRecord,
    on_tick: Callable[[], None],
) -> Iterator[Served]:
    engine, port = ENGINES[deployment.engine or ""], local.free_port()
    described = engine.launch(deployment, port)
    program = local.find_program(deployment.program or engine.program) or engine.program
    command = [program, *described.arguments, *deployment.args]
    env = described.env | expand_variables(deployment.env)
    route = route_of(deployment, f"http://{LOOPBACK}:{port}")
    endpoint = _endpoint(deployment, route, described.served_model, engine.dialect)
    redact = Redactor(endpoint.secrets)
    record.command = list(map(redact, command))
    record.url, record.served_model = route.url, endpoint.model
    record.engine_version = local.reported_version(engine.version_command(program))

    began = time.monotonic()
    with (
        ThreadPoolExecutor(1) as background,
        folder.create(f"logs/{folder.new_stem(name)}.log") as log,
        local.run_locally(command, env, folder.path, log, redact) as process,
    ):
        record.log = log.record
        health_url = f"http://{LOOPBACK}:{port}{engine.health_path}"
        # In a thread, so that a death or a deadline is noticed during a slow first reply.
        asking = background.submit(_first_answer, endpoint, api, health_url)
        while not (asking.done() and (answer := asking.result())):
            process.check_alive(_POLL_S)
            on_tick()
            if time.monotonic() - began > deployment.start_timeout:
                raise process.failure(
                    f"no answer within {deployment.start_timeout:g} s (start_timeout)"
                )
            if asking.done() and not asking.result():
                asking = background.submit(_first_answer, endpoint, api, health_url)
        if answer.status_code != 200:
            cause = " ".join(redact(error_text(answer.content)).split())[:400]
            raise process.failure(f"the first request got HTTP {answer.status_code}: {cause}")
        record.startup_s = round(time.monotonic() - began, 2)
        yield Served(endpoint, [engine.dialect], process.check_alive)


def _endpoint(deployment: Deployment, route: Route, model: str, dialect: Dialect) -> Endpoint:
    return Endpoint(
        route=route,
        model=model,
        dialect=dialect,
        extra_body=deployment.extra_body,
        tokenizer=deployment.tokenizer,
        secrets=secrets_of(deployment),
    )


def _first_answer(endpoint: Endpoint, api: Api, health_url: str) -> httpx.Response | None:
    """None while it is not up. A health check alone can pass before a model is loaded."""
    route, body = endpoint.route, endpoint.dialect.body(api, endpoint.model, "Hello", 1, False)
    with (
        suppress(httpx.TransportError),
        httpx.Client(headers=route.headers, trust_env=False, verify=False) as client,
    ):
        if client.get(health_url).status_code == 200:
            answer = client.post(route.url_of(PATHS[api]), json=body, timeout=None)
            return None if answer.status_code in _NOT_READY_YET else answer
    return None
