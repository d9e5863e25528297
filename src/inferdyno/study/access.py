"""A deployment's route and secrets, and the form of it that is safe to store."""

import os
import re
from typing import Any

from msgspec.structs import asdict, replace

from inferdyno.errors import InputError
from inferdyno.load.route import Route, public_url, route_to
from inferdyno.redaction import MASK, Redactor, secrets_in, secrets_in_command, secrets_in_manifest
from inferdyno.spec import Deployment
from inferdyno.variables import REFERENCE, expand_variables, saved_hub_token


def route_of(deployment: Deployment, url: str) -> Route:
    headers = {name.lower(): value for name, value in expand_variables(deployment.headers).items()}
    if deployment.api_key_env:
        headers["authorization"] = f"Bearer {api_key(deployment.api_key_env)}"
    return route_to(url, headers, deployment.ca_bundle)


def api_key(variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        return key
    # What was given may be the key itself, which must not be repeated.
    looks_like_a_name = re.fullmatch(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,16})*", variable)
    if looks_like_a_name:
        raise InputError(f"the variable {variable} is not set")
    raise InputError("no such variable is set; give the name of the variable, not the key")


def own_variables(deployment: Deployment) -> dict[str, str]:
    """Without those that a cluster's Secrets give."""
    return {k: v for k, v in deployment.env.items() if k not in deployment.target.secrets}


def secrets_of(deployment: Deployment) -> tuple[str, ...]:
    found = secrets_in_command(
        [*deployment.command, *deployment.args, *deployment.target.docker_args]
    )
    found += secrets_in_manifest(asdict(deployment.target.patch))
    found += secrets_in([expand_variables(own_variables(deployment)), deployment.extra_body])
    referred_to = REFERENCE.findall(
        " ".join([*own_variables(deployment).values(), *deployment.headers.values()])
    )
    found += secrets_in({name: os.environ[name] for name in referred_to})
    found += secrets_in([deployment.model, deployment.settings.draft])
    found += route_of(deployment, deployment.url or "localhost").secrets()
    if not deployment.url:
        # An engine inherits these, and may print them. Short values are flags, not tokens.
        found += secrets_in({name: value for name, value in os.environ.items() if len(value) >= 8})
        found += saved_hub_token(os.environ | deployment.env)
    return tuple(found)


def for_storing(deployment: Deployment) -> Deployment:
    redact, hardware = Redactor(secrets_of(deployment)), deployment.hardware

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: masked(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(masked, value))
        return redact(value) if isinstance(value, str) else value

    target = replace(
        deployment.target,
        docker_args=masked(deployment.target.docker_args),
        secrets=masked(deployment.target.secrets),
        patch=replace(deployment.target.patch, **masked(asdict(deployment.target.patch))),
    )
    speculation = deployment.settings.speculation
    speculation = speculation and replace(speculation, draft=masked(speculation.draft))
    return replace(
        deployment,
        model=masked(deployment.model),
        settings=replace(deployment.settings, speculation=speculation),
        url=deployment.url and public_url(deployment.url),
        metrics_url=deployment.metrics_url and public_url(deployment.metrics_url),
        hardware=replace(hardware, dcgm=hardware.dcgm and public_url(hardware.dcgm)),
        command=masked(deployment.command),
        args=masked(deployment.args),
        env=masked(deployment.env)
        | dict.fromkeys(deployment.env.keys() & deployment.target.secrets.keys(), MASK),
        target=target,
        extra_body=masked(deployment.extra_body),
        # Any header may be a credential, whatever its name.
        headers=dict.fromkeys(deployment.headers, MASK),
    )
