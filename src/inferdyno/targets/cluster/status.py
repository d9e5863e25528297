"""Why a pod is not ready, and whether it ever will be."""

import re

from inferdyno.errors import DeploymentError
from inferdyno.targets.cluster.kubectl import Object

_HOPELESS = (
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
)
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|denied|unauthorized", re.IGNORECASE)


def not_ready(pod: Object) -> str | None:
    """Raises DeploymentError where waiting would only keep its node on the bill."""
    name, status = pod["metadata"]["name"], pod.get("status", {})
    if status.get("phase") in ("Failed", "Succeeded") and status.get("reason"):
        raise DeploymentError(f"the pod {name} ended: {_told(status)}")
    containers = status.get("containerStatuses", [])
    for each in (*status.get("initContainerStatuses", ()), *containers):
        state, last = each.get("state", {}), each.get("lastState", {})
        ended = last.get("terminated") or state.get("terminated")
        if ended and (ended.get("exitCode") or each in containers):
            how = f"status {ended.get('exitCode')}, {ended.get('reason', 'no reason')}"
            raise DeploymentError(f"the container {each['name']} of {name} exited ({how})")
        waiting = state.get("waiting", {})
        cannot_pull = "Image" in waiting.get("reason", "") and _NO_SUCH_IMAGE.search(_told(waiting))
        if cannot_pull or waiting.get("reason") in _HOPELESS:
            raise DeploymentError(f"the pod {name} cannot start: {_told(waiting)}")
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    if conditions.get("Ready", {}).get("status") == "True":
        return None
    if conditions.get("PodScheduled", {}).get("status") == "False":
        return _told(conditions["PodScheduled"])
    waits = (each["state"]["waiting"] for each in containers if "waiting" in each.get("state", {}))
    return next(map(_told, waits), "loading" if has_started(pod) else "starting")


def has_started(pod: Object) -> bool:
    return bool(pod.get("status", {}).get("phase") == "Running")


def latest_warning(events: list[Object], name: str, since: str) -> str | None:
    """Of the objects whose names start so. A probe that fails while it loads is no news."""
    ours = [
        (each.get("lastTimestamp") or each.get("eventTime") or "", _told(each))
        for each in events
        if each["involvedObject"].get("name", "").startswith(name)
        and each.get("reason") not in ("Unhealthy", "FailedScheduling")
    ]
    return max((each for each in ours if each[0] >= since), default=("", None))[1]


def container_status(pod: Object, name: str) -> Object:
    return next(
        (each for each in pod["status"].get("containerStatuses", ()) if each["name"] == name), {}
    )


def _told(state: Object) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))[:600]
