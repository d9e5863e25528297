"""Any command that starts an OpenAI-compatible server, and any server that is not recognised."""

import re
from collections.abc import Iterator

from inferdyno.engines.dialect import GUESSES
from inferdyno.engines.protocol import Engine, Launch, ModelCard, Objection, Site
from inferdyno.spec import Deployment

# Any other braces are the command's own, as in a JSON argument.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(host|port|model)\}")
_ASSIGNMENT = re.compile(r"\w+=")
_SHELL = re.compile(r"&&?|\|\|?|;|<|\d?>>?\S*")


class Custom(Engine):
    name = "custom"
    program = ""
    install_hint = "give its path, or name its `environment`"
    models = ("name",)
    settings = {}

    dialect = GUESSES[0]
    health_path = "v1/models"

    def recognises(self, card: ModelCard) -> bool:
        return False

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        written = "\n".join([*deployment.command, *deployment.args, *deployment.env.values()])
        used = _PLACEHOLDER.findall(written)
        if len(deployment.command) == 1 and re.search(r"\s.*['\"]", deployment.command[0]):
            yield "command", "a quote is not closed"
        if _ASSIGNMENT.match(deployment.command[0]) or any(
            map(_SHELL.fullmatch, deployment.command)
        ):
            yield "command", "no shell runs it: put variables in `env`, or write sh -c '...'"
        if "port" not in used:
            yield "command", "write {port}, and {host}, where the server takes its address"
        if "model" in used and not deployment.model:
            yield "command", "it has {model}, and no model is named"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        values = {"host": site.host, "port": str(site.port), "model": deployment.model or ""}

        def filled(text: str) -> str:
            return _PLACEHOLDER.sub(lambda found: values[found[1]], text)

        return Launch(
            arguments=list(map(filled, [*deployment.command[1:], *deployment.args])),
            address_env={k: filled(v) for k, v in deployment.env.items() if filled(v) != v},
            served_model=None,
        )
