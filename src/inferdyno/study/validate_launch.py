"""What can be known to be wrong with a deployment that is to be launched."""

import re
from collections.abc import Mapping
from pathlib import Path

from inferdyno.engines import ENGINES, UNKNOWN
from inferdyno.engines.protocol import Engine, splits_otherwise
from inferdyno.errors import suggest
from inferdyno.records import Instance
from inferdyno.spec import Cell, Deployment, Speculation, Study
from inferdyno.study.orders import order_for
from inferdyno.study.validate_workloads import Faults
from inferdyno.targets import TARGETS
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import parts_of

_LOOPBACK = "inferdyno sets the host and the port, to keep the engine on loopback"
_PARALLEL = "write settings.tensor_parallel, so that it is given its GPUs"
_OWN_FLAGS = {
    **dict.fromkeys(("--host", "--port"), _LOOPBACK),
    **dict.fromkeys(("--tensor-parallel-size", "-tp", "--tp-size", "--tp"), _PARALLEL),
    "--revision": "write `revision`, since inferdyno downloads the model",
}
_FORMS = {
    "hub": "a hub id or a model's folder",
    ".gguf": "the path of a GGUF file",
    ".litertlm": "the path of a .litertlm file",
    ".json": "a config.json",
    "name": "a model's name",
}
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?|\w+://.+")


def launch_faults(
    study: Study,
    called: str,
    prices: Mapping[str, Instance],
    longest: tuple[int, str],
    on_this_machine: bool,
) -> Faults:
    deployment = study.deployments[called]
    name = deployment.engine or ""
    if name not in ENGINES:
        yield "engine", f"unknown engine '{name}'; {suggest(name, ENGINES)}"
        return
    engine = ENGINES[name]
    if bool(deployment.command) != (engine is UNKNOWN):
        cause = f"with a command of its own, the engine is not {name}; set `engine` to custom"
        yield "command", cause if deployment.command else "a custom engine needs a `command`"
        return
    own = [
        *_setting_faults(deployment, engine),
        *_model_faults(deployment, engine, on_this_machine),
    ]
    own += engine.objections(deployment)
    order, target = order_for(study, called, prices), TARGETS[deployment.target.kind]
    yield from target.lacks(order) if on_this_machine else ()
    # A target asks the engine for its command, which needs sound settings.
    yield from own or target.objections(order)
    for flag in (each.partition("=")[0].replace("_", "-") for each in deployment.args):
        if flag in _OWN_FLAGS and engine is not UNKNOWN:
            yield "args", _OWN_FLAGS[flag]
    if splits_otherwise(deployment) and engine is not UNKNOWN and not deployment.hardware.count:
        yield "args", "say how many GPUs that takes in all, as hardware.accelerators"
    tokens, workload = longest
    if tokens > (deployment.settings.context or tokens):
        yield "settings.context", f"the workload '{workload}' needs {tokens:,} tokens"


def longest_request(cells: list[Cell]) -> tuple[int, str]:
    """Its usual tokens, in and out, and its workload."""
    lengths = (
        (usual_length(part.input_tokens or 0) + usual_length(part.output_tokens or 1), workload)
        for (workload, _), shape in {
            (cell.workload, cell.group): cell.shape for cell in cells
        }.items()
        for part in parts_of(shape)
    )
    return max(lengths, default=(0, ""))


def _setting_faults(deployment: Deployment, engine: Engine) -> Faults:
    yield from ((f"settings.{name}", cause) for name, cause in engine.refused(deployment.settings))
    if (speculation := deployment.settings.speculation) and (cause := _unclear(speculation)):
        yield "settings.speculation", cause
    parallel, count = deployment.settings.tensor_parallel, deployment.hardware.count
    if parallel and count and parallel > count:
        yield "settings.tensor_parallel", f"that is more than its {count} accelerators"


def _unclear(speculation: Speculation) -> str | None:
    if speculation.ngram and speculation != Speculation(ngram=speculation.ngram):
        return "it is either {ngram: N} or a drafter; null removes one that is inherited"
    if not (speculation.ngram or speculation.draft or speculation.method == "mtp"):
        return "expected {ngram: N}, {draft: MODEL, tokens: N} or {method: mtp}"
    return None


def _model_faults(deployment: Deployment, engine: Engine, on_this_machine: bool) -> Faults:
    model = deployment.model
    if not model and engine is not UNKNOWN:
        yield "model", "no model is named, here or at the top of the study"
    draft = deployment.settings.draft if "speculation" in engine.settings else None
    for key, name in (("model", model), ("settings.speculation.draft", draft)):
        elsewhere = Path(name or "").is_absolute() and (
            deployment.on_a_cluster or not on_this_machine
        )
        if name and not elsewhere and (cause := _wrong_form(name, engine)):
            yield key, cause
    if deployment.revision and ("hub" not in engine.models or Path(model or "").is_absolute()):
        yield "revision", "this is only for a hub model that inferdyno downloads for the engine"


def _wrong_form(model: str, engine: Engine) -> str | None:
    path = Path(model)
    if path.is_absolute() and not path.exists():
        return f"{model} does not exist"
    if engine is UNKNOWN:
        return None
    if path.is_absolute():
        fits = (path.suffix.lower() if path.is_file() else "hub") in engine.models
    elif "hub" in engine.models:
        fits = bool(_HUB_ID.fullmatch(model))
    else:
        fits = "name" in engine.models and not model.startswith("-")
    forms = " or ".join(_FORMS[form] for form in engine.models)
    return None if fits else f"{engine.name} needs {forms}, not '{model}'"
