"""What a deployment is made of, and so what sets two of them apart."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec

from inferdyno.results.deployments import DeploymentResult

Traits = dict[str, str]
PARTS_OF_THE_BUILD = ("model", "revision", "hardware", "engine")


class Difference(msgspec.Struct, frozen=True):
    what: str
    # None where it is left to the engine, or not known.
    before: str | None
    after: str | None


def traits_of(deployment: DeploymentResult) -> Traits:
    model, revision = deployment.model, deployment.revision
    build = {
        "model": model and (Path(model).name if model.startswith("/") else model),
        "revision": revision and revision[:12],
        "hardware": deployment.hardware,
        "engine": deployment.engine,
    }
    return {name: text for name, text in build.items() if text} | parameters_of(deployment)


def parameters_of(deployment: DeploymentResult) -> Traits:
    """Those that were set; of a server that was already up, those that it told."""
    if deployment.origin:
        return {
            f"its {name}" if name in PARTS_OF_THE_BUILD else name: text
            for name, text in deployment.origin.parameters.items()
        }
    spec, launch = deployment.spec, deployment.launch
    settings = dict(launch.effective) if spec.url and launch else msgspec.to_builtins(spec.settings)
    # These follow from the hardware.
    if settings.get("tensor_parallel") == deployment.accelerators:
        settings.pop("tensor_parallel", None)
    if deployment.hardware:
        settings.pop("device", None)
    others = {
        "server": spec.url,
        "target": None if spec.target.kind == "local" else spec.target.kind,
        "image": spec.target.image,
        "program": spec.program or next(iter(spec.command), None),
        "environment": spec.environment and Path(spec.environment).name,
        **_by_flag([*spec.command[1:], *spec.args]),
        **{f"${name}": text for name, text in spec.env.items()},
        **{f"request {name}": value for name, value in spec.extra_body.items()},
    }
    given = settings | others
    return {name: _text(value) for name, value in given.items() if value not in (None, "")}


def differences(before: Traits, after: Traits) -> list[Difference]:
    """Another model is one difference, though its revision is another too."""
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return [
        Difference(name, before.get(name), after.get(name))
        for name in changed
        if not (name == "revision" and "model" in changed)
    ]


def distinctive(traits: Mapping[str, Traits]) -> dict[str, Traits]:
    """For each deployment, the traits that not all of them share."""
    seen: dict[str, list[str]] = defaultdict(list)
    for own in traits.values():
        for name, text in own.items():
            seen[name].append(text)
    varying = {name for name, all_ in seen.items() if len(all_) < len(traits) or len({*all_}) > 1}
    if len({(own.get("model"), own.get("revision")) for own in traits.values()}) == len(
        {own.get("model") for own in traits.values()}
    ):
        varying.discard("revision")
    return {
        deployment: {name: text for name, text in own.items() if name in varying}
        for deployment, own in traits.items()
    }


def _by_flag(arguments: list[str]) -> Traits:
    """Each flag is a setting of its own."""
    values: dict[str, list[str]] = {}
    flag = "arguments"
    for argument in arguments:
        name, _, value = argument.partition("=")
        if re.match(r"--?[A-Za-z]", name):
            flag, argument = name, value
        values.setdefault(flag, []).extend(filter(None, [argument]))
    return {flag: shlex.join(own) or "true" for flag, own in values.items()}


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(each)}" for name, each in value.items())
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
