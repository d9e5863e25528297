"""A deployment's route and secrets, and the form of it that is safe to store."""

import os
import re

import msgspec
from msgspec.structs import replace

from inferdyno.errors import InputError
from inferdyno.load.route import Route, public_url, route_to
from inferdyno.redaction import MASK, Redactor, names_a_secret, secrets_in, secrets_in_command
from inferdyno.spec import Deployment

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")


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


def expand_variables(values: dict[str, str]) -> dict[str, str]:
    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise InputError(f"the variable {reference[1]} is not set")
        return os.environ[reference[1]]

    return {name: _VARIABLE.sub(value_of, value) for name, value in values.items()}


def secrets_of(deployment: Deployment) -> tuple[str, ...]:
    found = [*secrets_in_command(deployment.args), *secrets_in(expand_variables(deployment.env))]
    found += [
        v for k, v in deployment.extra_body.items() if names_a_secret(k) and isinstance(v, str)
    ]
    found += route_of(deployment, deployment.url or "localhost").secrets()
    if not deployment.url:
        # An engine inherits these, and may print them. Short values are flags, not tokens.
        found += [value for value in secrets_in(os.environ) if len(value) >= 12]
        found += _PASSWORD_IN_URL.findall(" ".join(os.environ.values()))
    return tuple(found)


def without_secrets(deployment: Deployment) -> Deployment:
    """What is left still tells two deployments apart, and does not change with a new key."""
    redact = Redactor(secrets_in_command(deployment.args))

    def masked(values: dict[str, str]) -> dict[str, str]:
        return {name: MASK if names_a_secret(name) else value for name, value in values.items()}

    return replace(
        deployment,
        url=deployment.url and public_url(deployment.url),
        args=tuple(map(redact, deployment.args)),
        env=masked(deployment.env),
        headers=masked(deployment.headers),
        extra_body=masked(msgspec.to_builtins(deployment.extra_body)),
    )


def for_storing(deployment: Deployment) -> Deployment:
    """Any header may be a credential, whatever its name."""
    return replace(without_secrets(deployment), headers=dict.fromkeys(deployment.headers, MASK))
