"""One namespace of one named context."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from inferdyno.errors import DeploymentError
from inferdyno.targets.processes import output_of

Object = dict[str, Any]
# For each kind that inferdyno creates: where the API has it, and under what name.
KINDS = {
    "Job": ("apis/batch/v1", "jobs"),
    "Service": ("api/v1", "services"),
    "NetworkPolicy": ("apis/networking.k8s.io/v1", "networkpolicies"),
    "Deployment": ("apis/apps/v1", "deployments"),
    "RayService": ("apis/ray.io/v1", "rayservices"),
}
_REQUEST_TIMEOUT_S = 30
# The API server records who wrote an object's fields, and no copy of a manifest carries that.
_FIELD_MANAGER = "inferdyno"


class Receipt(msgspec.Struct, frozen=True):
    """An object, which its uid tells from any other of the same name."""

    kind: str
    name: str
    uid: str

    @classmethod
    def of(cls, kind: str, found: Object) -> Receipt:
        return cls(kind, found["metadata"]["name"], found["metadata"]["uid"])


class Kubectl(msgspec.Struct, frozen=True):
    context: str
    namespace: str

    def command(self, *arguments: str) -> list[str]:
        return ["kubectl", f"--context={self.context}", f"--namespace={self.namespace}", *arguments]

    def inside(self, pod: str, container: str) -> list[str]:
        """Put before a command, it runs that in the pod, with this end's input and output."""
        return self.command("exec", "--stdin", pod, f"--container={container}", "--")

    def run(self, *arguments: str, body: object = None) -> str:
        command = self.command(f"--request-timeout={_REQUEST_TIMEOUT_S}s", *arguments)
        sent = None if body is None else json.dumps(body).encode()
        return output_of(command, sent, timeout_s=3 * _REQUEST_TIMEOUT_S)

    def get(self, *arguments: str) -> Object:
        """Empty if there is no such object."""
        found: Object = json.loads(
            self.run("get", *arguments, "--ignore-not-found", "-o=json") or "{}"
        )
        return found

    def items(self, kind: str, labels: dict[str, str], *flags: str) -> list[Object]:
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        items: list[Object] = self.get(kind, f"--selector={selector}", *flags).get("items", [])
        return items

    def own_items(self, kind: str, labels: dict[str, str]) -> list[Object]:
        """Labels are not enough: what an operator makes has them, and so has a user's copy."""
        return [
            each
            for each in self.items(kind, labels, "--show-managed-fields")
            if any(
                fields.get("manager") == _FIELD_MANAGER
                for fields in each["metadata"].get("managedFields", ())
            )
        ]

    def create(self, manifest: Object) -> Object:
        """Never `apply`, which would take over an object of the same name."""
        flags = "--validate=strict", f"--field-manager={_FIELD_MANAGER}", "-o=json"
        created: Object = json.loads(self.run("create", *flags, "-f", "-", body=manifest))
        return created

    def replace_field(self, receipt: Receipt, path: str, value: object) -> None:
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": receipt.uid},
            {"op": "replace", "path": path, "value": value},
        ]
        self.run("patch", receipt.kind, receipt.name, "--type=json", f"--patch={json.dumps(patch)}")

    def delete(self, receipt: Receipt) -> None:
        """Only while it has that uid. It stays until its pods have gone."""
        options = {
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": {"uid": receipt.uid},
            "propagationPolicy": "Foreground",
        }
        try:
            self.run("delete", f"--raw={self._path_of(receipt)}", "-f", "-", body=options)
        except DeploymentError as error:
            if not any(gone in str(error) for gone in ("(NotFound)", "(Conflict)")):
                raise

    def exists(self, receipt: Receipt) -> bool:
        with suppress(KeyError):
            return bool(self.get(receipt.kind, receipt.name)["metadata"]["uid"] == receipt.uid)
        return False

    def _path_of(self, receipt: Receipt) -> str:
        api, plural = KINDS[receipt.kind]
        return f"/{api}/namespaces/{self.namespace}/{plural}/{receipt.name}"
