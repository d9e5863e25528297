"""What can be known to be wrong with a deployment that is to be launched."""

import re
from pathlib import Path

from inferdyno.engines import ENGINES, UNKNOWN
from inferdyno.engines.protocol import Engine, splits_otherwise
from inferdyno.errors import suggest
from inferdyno.spec import Cell, Deployment, Speculation
from inferdyno.study.access import expand_variables
from inferdyno.study.validate_workloads import Faults, refusal
from inferdyno.targets import gpus, programs
from inferdyno.targets.network import open_network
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


def launch_faults(deployment: Deployment, cells: list[Cell]) -> Faults:
    name = deployment.engine or ""
    if name not in ENGINES:
        yield "engine", f"unknown engine '{name}'; {suggest(name, ENGINES)}"
        return
    engine = ENGINES[name]
    if bool(deployment.command) != (engine is UNKNOWN):
        cause = f"with a command of its own, the engine is not {name}; set `engine` to custom"
        yield "command", cause if deployment.command else "a custom engine needs a `command`"
        return
    yield from _program_faults(deployment, engine)
    yield from _setting_faults(deployment, engine)
    yield from _model_faults(deployment, engine)
    yield from engine.objections(deployment)
    yield from gpus.objections(deployment)
    yield from refusal("env", lambda: expand_variables(deployment.env))
    for flag in (each.partition("=")[0].replace("_", "-") for each in deployment.args):
        if flag in _OWN_FLAGS and engine is not UNKNOWN:
            yield "args", _OWN_FLAGS[flag]
    if splits_otherwise(deployment) and engine is not UNKNOWN and not deployment.hardware.count:
        yield "args", "say how many GPUs that takes in all, as hardware.accelerators"
    if deployment.confine:
        with open_network(confine=True) as network:
            if network.refusal:
                yield "confine", network.refusal
    for cell in cells if (context := deployment.settings.context) else ():
        for part in parts_of(cell.shape):
            needed = usual_length(part.input_tokens or 0) + usual_length(part.output_tokens or 1)
            if context and needed > context:
                yield "settings.context", f"the workload '{cell.workload}' needs {needed:,} tokens"
                return


def _program_faults(deployment: Deployment, engine: Engine) -> Faults:
    name, path = (
        programs.program_name(deployment, engine),
        programs.find_program(deployment, engine),
    )
    key = next(k for k in ("command", "program", "environment", "engine") if getattr(deployment, k))
    if deployment.command and deployment.program:
        yield "program", "the first word of `command` is its program"
    elif path is None and deployment.environment and "/" not in name:
        yield "environment", f"expected a folder, with {Path(deployment.environment, 'bin', name)}"
    elif path is None and key == "engine":
        yield key, f"the program '{name}' is missing; {engine.install_hint}"
    elif path is None:
        yield key, f"'{name}' is missing, or cannot be run"
    elif engine.program == "python" and not programs.package_version(path, engine.package or ""):
        yield key, f"{path} has no {engine.package}; {engine.install_hint}"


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


def _model_faults(deployment: Deployment, engine: Engine) -> Faults:
    model = deployment.model
    if not model and engine is not UNKNOWN:
        yield "model", "no model is named, here or at the top of the study"
    draft = deployment.settings.draft if "speculation" in engine.settings else None
    for key, name in (("model", model), ("settings.speculation.draft", draft)):
        if name and (cause := _wrong_form(name, engine)):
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
