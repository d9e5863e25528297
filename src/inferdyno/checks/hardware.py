"""Did it run on the GPUs that are claimed, alone on them, and at their full clock?"""

from inferdyno.catalog.accelerators import is_of_kind
from inferdyno.checks.evidence import Evidence, Finding
from inferdyno.metrics.gpus import FEWEST_READINGS, GpuFigures, occupancy, serving_gpus

# A bare context, such as a desktop's, takes less.
_IDLE_PROCESS_MIB = 1024
_THROTTLED_SHARE = 0.05
_OCCUPIED = 0.9


def gpus_match(evidence: Evidence) -> Finding | None:
    deployment, observed = evidence.deployment, evidence.launch.gpus
    hardware = deployment.hardware
    if not observed:
        if deployment.claimed_gpus and deployment.settings.device != "cpu":
            remedy = "name its DCGM exporter as hardware.dcgm" if deployment.url else None
            return "unproved", "no GPU could be observed", remedy
        return None
    busy = [each for each in evidence.gpus if each.busy]
    names = ", ".join(dict.fromkeys(gpu.name for gpu in observed))
    used = [gpu for gpu in observed if gpu.index in [each.index for each in busy]] or observed
    if not all(is_of_kind(gpu.name, hardware.accelerator) for gpu in used):
        return "fail", f"the GPUs are {names}, not {hardware.accelerator}", "correct `hardware`"
    claimed = deployment.claimed_gpus
    reason = f"{len(busy)} of {len(observed)} GPUs were busy ({names})"
    reason += f", and {claimed} claimed" if claimed else ""
    if len(busy) == claimed or (len(busy) == len(observed) == 1 and not claimed):
        return "pass", reason, None
    if len(busy) > (claimed or 0):
        return "warn", reason, "name this server's own (hardware.gpus, --gpus) to get its energy"
    # At a low rate, every reading may fall between two requests.
    if not (_measurable(evidence) and (busy or occupancy(evidence.summary) >= _OCCUPIED)):
        return "unproved", "too few readings caught the GPUs at work", "measure for longer"
    if claimed:
        return "fail", reason, "it did not use what it is priced for: see the engine's log"
    return "warn", reason, "if the engine is meant to run on the CPU, say device: cpu"


def gpus_unshared(evidence: Evidence) -> Finding | None:
    if not evidence.launch.gpus:
        return None
    if shared := [each for each in evidence.gpus if each.other_processes]:
        reason = "; ".join(map(_describe_others, shared))
        idle = all(_holds_little(each) for each in shared)
        return "warn" if idle else "fail", reason, "stop them, or choose others by hardware.gpus"
    if not evidence.gpus or any(each.other_processes is None for each in evidence.gpus):
        return "unproved", "the processes on the GPUs cannot be told apart from here", None
    return "pass", "no other process was on the GPUs", None


def gpus_unthrottled(evidence: Evidence) -> Finding | None:
    if not evidence.launch.gpus:
        return None
    gpus = serving_gpus(evidence.gpus, evidence.deployment) or [g for g in evidence.gpus if g.busy]
    if not gpus or any(each.throttled is None for each in gpus):
        return "unproved", "there are no readings of why the clock was held down", None
    held = [
        (reason, f"GPU {each.index} was held back by {reason} for {share:.0%} of the cell")
        for each in gpus
        for reason, share in (each.throttled or {}).items()
        if share >= _THROTTLED_SHARE
    ]
    text = "; ".join(text for _, text in held) or "no GPU was throttled"
    # A card that is working hard runs at its power cap, by design.
    if any(reason != "power_cap" for reason, _ in held):
        return "warn", text, "another card of this kind may be faster: see to cooling and power"
    return "pass", text, None


def host_unshared(evidence: Evidence) -> Finding | None:
    if not (beside := evidence.record.beside):
        return None
    reason = f"it shared the machine's CPUs with {', '.join(beside)}"
    return "warn", reason, "measure close candidates one at a time"


def _measurable(evidence: Evidence) -> bool:
    enough = [each for each in evidence.gpus if each.readings >= FEWEST_READINGS]
    return len(enough) == len(evidence.launch.gpus) and all(each.utilization for each in enough)


def _holds_little(gpu: GpuFigures) -> bool:
    return gpu.other_memory_mib is not None and gpu.other_memory_mib < _IDLE_PROCESS_MIB


def _describe_others(gpu: GpuFigures) -> str:
    held = f", holding {gpu.other_memory_mib:,.0f} MiB" if gpu.other_memory_mib else ""
    return f"GPU {gpu.index} had {gpu.other_processes} other processes{held}"
