"""The pods of one launch: waiting for them, noticing their end, and keeping their logs."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from inferdyno.errors import DeploymentError
from inferdyno.targets.cluster import pods, status
from inferdyno.targets.cluster.kubectl import Kubectl, Object
from inferdyno.targets.cluster.resource import Resource
from inferdyno.targets.container import labels_of
from inferdyno.targets.processes import failure_with_log, output_of
from inferdyno.targets.protocol import Order, Workshop

_FIRST_POLL_S, _LONGEST_POLL_S = 0.3, 5.0
_TICK_S = 0.1
_WORTH_A_LOOK_S = 0.5
_WARNINGS = "--field-selector=type=Warning"


class Watch:
    def __init__(self, kubectl: Kubectl, order: Order, shop: Workshop, resource: Resource) -> None:
        self.pods: dict[str, Object] = {}
        # When the engine's container was first seen to run, on the monotonic clock.
        self.began: float | None = None
        self._kubectl, self._order, self._shop, self._resource = kubectl, order, shop, resource
        self._since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")
        self._waiting_on: str | None = None
        self._death: str | None = None
        self._ended = threading.Event()
        # Of each source, as last read; and what was stored of them all.
        self._logs: dict[str, str] = {}
        self._stored = ""

    def inside(self, role: str) -> list[str]:
        return self._kubectl.inside(self.pods[role]["metadata"]["name"], role)

    def output_in(self, role: str, command: list[str]) -> str:
        """Empty if it fails."""
        with suppress(DeploymentError):
            return output_of([*self.inside(role), *command])
        return ""

    def wait_for(self, role: str) -> None:
        began = time.monotonic()
        while why := self._not_ready(role):
            if why != self._waiting_on:
                self._shop.doing(f"waiting for the {role}'s pod: {self._shop.redact(why)}")
            self._waiting_on, now = why, time.monotonic()
            until = now + min(_LONGEST_POLL_S, _FIRST_POLL_S + (now - began) / 20)
            while time.monotonic() < until:
                time.sleep(_TICK_S)
                self._shop.tick(self)
        self._waiting_on = None

    def follow(self) -> None:
        """From now on, any change to its pods is the end of the engine."""

        def keep_looking() -> None:
            while not (self._death or self._ended.wait(_LONGEST_POLL_S)):
                self._look_for_a_death()

        threading.Thread(target=keep_looking, daemon=True).start()

    def close(self) -> None:
        self._ended.set()
        self.copy_logs()

    def check_alive(self, within_s: float = 0) -> None:
        time.sleep(within_s)
        if within_s >= _WORTH_A_LOOK_S:
            self._look_for_a_death()
        if self._death:
            raise self.failure(self._death)

    def failure(self, cause: str) -> DeploymentError:
        self.copy_logs()
        cause += f"; its pod was waiting: {self._waiting_on}" if self._waiting_on else ""
        lines = self._stored.splitlines()
        return failure_with_log(self._shop.redact(cause), self._shop.log.record.path, lines)

    def copy_logs(self) -> None:
        """What is new in each, since the last time."""
        for role in (role for role in (pods.HEAD, pods.ENGINE) if role in self.pods):
            pod = self.pods[role]
            crashed = status.container_status(pod, role).get("restartCount")
            arguments = [
                pod["metadata"]["name"],
                f"--container={role}",
                *["--previous"] * bool(crashed),
            ]
            with suppress(DeploymentError):
                self._append(role, self._kubectl.run("logs", *arguments))
        if self._resource.log_command and pods.ENGINE in self.pods:
            self._append("files", self.output_in(pods.ENGINE, list(self._resource.log_command)))

    def _append(self, source: str, text: str) -> None:
        text, before = self._shop.redact(text), self._logs.get(source, "")
        if text:
            self._logs[source] = text
            new = self._shop.redact.without_echoes(text.removeprefix(before))
            self._stored += new
            with suppress(OSError):  # A full disk must not keep it from being removed.
                self._shop.log.append(new.encode())

    def _current(self) -> dict[str, Object]:
        found = self._kubectl.items("pods", labels_of(self._order))
        living = (each for each in found if "deletionTimestamp" not in each["metadata"])
        return {each["metadata"]["labels"].get(pods.ROLE_LABEL): each for each in living}

    def _not_ready(self, role: str) -> str | None:
        name = pods.name_of(self._order)
        try:
            current = self._current()
            created = self._kubectl.get(self._resource.kind, name) if role == pods.ENGINE else {}
        except DeploymentError as error:
            return str(error)  # The API server may be away for a moment.
        if pods.LOAD in self.pods and pods.LOAD not in current:
            raise self.failure(_gone(self.pods[pods.LOAD]))
        self.pods |= current
        if pods.ENGINE in current and status.has_started(current[pods.ENGINE]):
            self.began = self.began or time.monotonic()
        try:
            reasons = [status.not_ready(pod) for pod in current.values()]
            reasons += [self._resource.not_ready(created)] if created else []
        except DeploymentError as error:
            self._waiting_on = None
            raise self.failure(str(error)) from None
        why = next(filter(None, reasons), None) if role in current else "not yet created"
        with suppress(DeploymentError):
            if why and not self.began:
                events = self._kubectl.get("events", _WARNINGS).get("items", [])
                why = "; ".join(
                    filter(None, (why, status.latest_warning(events, name, self._since)))
                )
        return why

    def _look_for_a_death(self) -> None:
        try:
            current = self._current()
        except DeploymentError:
            return
        for role, pod in list(self.pods.items()):
            if current.get(role, {}).get("metadata", {}).get("uid") != pod["metadata"]["uid"]:
                self._death = _gone(pod)
                return
            self.pods[role] = current[role]
            try:
                status.not_ready(current[role])
            except DeploymentError as error:
                self._death = str(error)
                return


def _gone(pod: Object) -> str:
    return f"the pod {pod['metadata']['name']} was deleted or evicted, or its deadline passed"
