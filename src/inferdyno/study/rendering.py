"""What `run` would start."""

from pathlib import Path

from inferdyno.catalog.prices import price_list
from inferdyno.errors import InputError, suggest
from inferdyno.redaction import Redactor, secrets_in, secrets_in_command
from inferdyno.spec import Study
from inferdyno.study.orders import order_for
from inferdyno.study.reading import load_study
from inferdyno.targets import TARGETS


def render(study: str | Path | Study, deployment: str | None = None) -> dict[str, str]:
    """The command or the manifests of each deployment that is launched, by its name.

    It needs no engine, GPU, cluster or download. Keys in a command are masked.
    """
    checked = load_study(study, on_this_machine=False)
    launched = {name: each for name, each in checked.deployments.items() if each.engine}
    if deployment and deployment not in launched:
        raise InputError(
            f"no deployment '{deployment}' is launched; {suggest(deployment, launched)}"
        )
    prices, rendered = price_list(checked.cost.prices), {}
    for name, spec in launched.items():
        if deployment in (None, name):
            arguments = [*spec.command, *spec.args, *spec.target.docker_args]
            written = {
                k: v for k, v in spec.env.items() if "${" not in v and k not in spec.target.secrets
            }
            redact = Redactor(secrets_in_command(arguments) + secrets_in([written, spec.model]))
            rendered[name] = redact(
                TARGETS[spec.target.kind].render(order_for(checked, name, prices))
            )
    return rendered
