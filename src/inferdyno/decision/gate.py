"""Whether each deployment's answers are known to hold."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from inferdyno.decision.curves import split_baseline
from inferdyno.quality.summary import TaskResult
from inferdyno.records import Origin
from inferdyno.results.deployments import DeploymentResult
from inferdyno.spec import Deployment

_LOSSY = re.compile(r"fp[48]|int[48]|w[48]a|awq|gptq|q[2-8]_", re.IGNORECASE)
# The names that publishers give to what changes a model's arithmetic.
_NUMERIC = re.compile(r"dtype|quant|precision|weights|kv.?cache$", re.IGNORECASE)


class Gate(msgspec.Struct, frozen=True):
    # "unchanged": it was not asked, and computes what the baseline does.
    status: Literal["baseline", "unchanged", "pass", "fail", "unverified"]
    reason: str


def reference_among(deployments: Mapping[str, Deployment], baseline: str | None) -> str | None:
    """The study's baseline; else the first deployment that quantizes nothing; else the first."""
    losses = {name: _losses(spec, None) for name, spec in deployments.items()}
    return _reference(losses, baseline)


def gates_of(
    deployments: list[DeploymentResult], results: list[TaskResult], baseline: str | None
) -> dict[str, Gate]:
    by_name = {each.name: each for each in deployments}
    losses = {each.name: _losses(each.spec, each.origin) for each in deployments}
    named = next((each.quality_baseline for each in deployments if each.quality_baseline), None)
    reference = named or _reference(losses, baseline) or ""
    scored: dict[str, list[TaskResult]] = {name: [] for name in by_name}
    for result in results:
        scored[result.deployment].append(result)
    followed = {d.quality_baseline for d in deployments if d.quality_baseline != d.name}
    gates = {}
    for each in deployments:
        if each.quality_baseline not in (None, each.name):
            continue
        if any(2 * result.failed > result.items for result in scored[each.name]):
            gates[each.name] = Gate("unverified", "most of its quality requests failed")
        elif each.name == reference and each.name in followed:
            gates[each.name] = Gate("baseline", "the others' answers are compared with its own")
        else:
            gates[each.name] = _ungated(each, by_name[reference])
    for each in deployments:
        if each.name not in gates:
            gate, theirs = _gated(each, scored[each.name]), gates[each.quality_baseline or ""]
            # The baseline of another run may itself be in doubt.
            if gate.status == "pass" and theirs.status == "unverified":
                gate = Gate("unverified", f"{gate.reason}, which are unverified")
            gates[each.name] = gate
    return {name: gates[name] for name in by_name}


def _reference(losses: dict[str, tuple[bool, bool]], baseline: str | None) -> str | None:
    if (named := split_baseline(baseline, set(losses))[0]) in losses:
        return named
    return min(losses, key=losses.__getitem__, default=None)


def _losses(spec: Deployment, origin: Origin | None) -> tuple[bool, bool]:
    """Whether it is quantized by its model's name or raw arguments, and by a setting."""
    told = " ".join([Path(spec.model or "").name, *spec.args])
    return bool(_LOSSY.search(told)), bool(_quantized(spec, origin))


def _gated(deployment: DeploymentResult, results: list[TaskResult]) -> Gate:
    verdicts = {result.task: result.gate for result in results if result.gate}

    def reasons_for(verdict: str) -> str:
        return "; ".join(f"on {t}, {v.reason}" for t, v in verdicts.items() if v.verdict == verdict)

    if reasons := reasons_for("fail"):
        return Gate("fail", reasons)
    if reasons := reasons_for("inconclusive"):
        return Gate("unverified", reasons)
    if missing := [task for task in deployment.quality_tasks if task not in verdicts]:
        baseline = deployment.quality_baseline
        return Gate("unverified", f"it or {baseline} has no scores for {', '.join(missing)}")
    return Gate("pass", f"its answers hold against {deployment.quality_baseline}'s")


def _ungated(deployment: DeploymentResult, reference: DeploymentResult) -> Gate:
    ours, theirs, name = _numerics(deployment), _numerics(reference), reference.name
    if deployment is not reference and not _can_be_told_apart(deployment, reference):
        return Gate(
            "unverified", f"not all that sets it apart from {name} is known, and there is no gate"
        )
    changed = [what for what in ours | theirs if ours.get(what) != theirs.get(what)]
    if changed := changed or _seen_to_differ(deployment, reference):
        return Gate("unverified", f"it differs from {name} in {', '.join(changed)}, with no gate")
    if quantized := _quantized(deployment.spec, deployment.origin):
        return Gate("unverified", f"it quantizes its {' and '.join(quantized)}, with no gate")
    if deployment is reference:
        return Gate("baseline", "there is nothing to compare its answers with")
    return Gate("unchanged", f"it has the weights, cache type and engine of {name}")


def _can_be_told_apart(a: DeploymentResult, b: DeploymentResult) -> bool:
    """Between two runs, anything may have become of the server behind one URL."""
    restarted = a.spec.url and a.spec.url == b.spec.url and a.run != b.run
    return _is_known(a) and _is_known(b) and a.source == b.source and not restarted


def _seen_to_differ(a: DeploymentResult, b: DeploymentResult) -> list[str]:
    """The same study finds other weights and another engine, once they have been updated."""
    seen = {
        "weights": (a.revision, b.revision),
        "engine": tuple(each.launch and each.launch.engine_version for each in (a, b)),
    }
    return [what for what, both in seen.items() if all(both) and both[0] != both[1]]


def _is_known(deployment: DeploymentResult) -> bool:
    """A tool's result file does not say how its server was set up, and a table may not."""
    origin = deployment.origin
    return origin is None or bool(origin.tool == "table" and origin.engine and deployment.model)


def _numerics(deployment: DeploymentResult) -> dict[str, object]:
    spec, settings = deployment.spec, deployment.spec.settings
    if origin := deployment.origin:
        return {"engine": origin.engine, "weights": spec.model, **_of_numerics(origin)}
    return {
        "server": spec.url,
        "engine": None
        if spec.url
        else (spec.engine, spec.environment, spec.program, spec.command, spec.target.image),
        "weights": (spec.model, spec.revision, settings.quantization, settings.random_weights),
        "dtype": settings.dtype,
        "cache type": settings.kv_cache,
        # Any of the above can be changed through these too.
        "raw arguments": spec.args,
        "variables": spec.env,
        "request fields": spec.extra_body,
    }


def _quantized(spec: Deployment, origin: Origin | None) -> list[str]:
    parts = {"weights": spec.settings.quantization, "cache": spec.settings.kv_cache}
    given = _of_numerics(origin) if origin else parts
    return [part for part, kind in given.items() if kind and _LOSSY.search(kind)]


def _of_numerics(origin: Origin) -> dict[str, str]:
    return {name: text for name, text in origin.parameters.items() if _NUMERIC.search(name)}
