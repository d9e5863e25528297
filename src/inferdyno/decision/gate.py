"""Whether each deployment's answers are known to hold."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from inferdyno.decision.curves import split_baseline
from inferdyno.quality.summary import TaskResult
from inferdyno.results import DeploymentResult
from inferdyno.spec import Deployment

_LOSSY = ("fp8", "int8", "int4")


class Gate(msgspec.Struct, frozen=True):
    # "unchanged": it was not asked, and computes what the baseline does.
    status: Literal["baseline", "unchanged", "pass", "fail", "unverified"]
    reason: str


def reference_among(deployments: Mapping[str, Deployment], baseline: str | None) -> str | None:
    """The study's baseline; else the first deployment that quantizes nothing; else the first."""
    if (named := split_baseline(baseline, set(deployments))[0]) in deployments:
        return named
    return min(deployments, key=lambda name: bool(_quantized(deployments[name])), default=None)


def gates_of(
    deployments: list[DeploymentResult], results: list[TaskResult], baseline: str | None
) -> dict[str, Gate]:
    specs = {each.name: each.spec for each in deployments}
    named = next((each.quality_baseline for each in deployments if each.quality_baseline), None)
    reference = named or reference_among(specs, baseline) or ""
    gates = {}
    for each in deployments:
        if each.quality_baseline == each.name:
            gates[each.name] = Gate("baseline", "the others' answers are compared with its own")
        elif each.quality_baseline:
            gates[each.name] = _gated(each, [r for r in results if r.deployment == each.name])
        else:
            gates[each.name] = _ungated(each.spec, reference, specs[reference])
    return gates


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


def _ungated(spec: Deployment, name: str, reference: Deployment) -> Gate:
    ours, theirs = _numerics(spec), _numerics(reference)
    if changed := [what for what in ours if ours[what] != theirs[what]]:
        return Gate("unverified", f"it differs from {name} in {', '.join(changed)}, with no gate")
    if quantized := _quantized(spec):
        return Gate("unverified", f"it quantizes its {' and '.join(quantized)}, with no gate")
    if spec is reference:
        return Gate("baseline", "its answers were not checked")
    return Gate("unchanged", f"it has the weights, cache type and engine of {name}")


def _numerics(spec: Deployment) -> dict[str, object]:
    settings = spec.settings
    return {
        "server": spec.url,
        "engine": None if spec.url else (spec.engine, spec.environment, spec.program, spec.command),
        "weights": (spec.model, spec.revision, settings.quantization, settings.random_weights),
        "dtype": settings.dtype,
        "cache type": settings.kv_cache,
        # Any of the above can be changed through these too.
        "raw arguments": spec.args,
        "variables": spec.env,
        "request fields": spec.extra_body,
    }


def _quantized(spec: Deployment) -> list[str]:
    parts = {"weights": spec.settings.quantization, "cache": spec.settings.kv_cache}
    return [part for part, kind in parts.items() if kind in _LOSSY]
