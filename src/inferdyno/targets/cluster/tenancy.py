"""The objects of one launch: created, kept alive while inferdyno is, and removed."""

import math
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from inferdyno.errors import DeploymentError
from inferdyno.store.manifest import write_atomically
from inferdyno.targets.cluster.kubectl import Kubectl, Object, Receipt
from inferdyno.targets.process_tree import impatient

# A copy of a folder in use must not remove the original's objects, so the name has its inode.
_RECEIPT_FILES = ".cluster-{}-"
_RENEWALS_A_DEADLINE = 6
_GONE_WITHIN_S = 180.0


class _Receipts(msgspec.Struct):
    kubectl: Kubectl
    objects: list[Receipt] = []


class Tenancy:
    def __init__(self, kubectl: Kubectl, folder: Path, deadline_s: float) -> None:
        self._kubectl, self._deadline_s = kubectl, deadline_s
        self._receipts = _Receipts(kubectl)
        self._path = folder / (_RECEIPT_FILES.format(folder.stat().st_ino) + secrets.token_hex(8))
        # An interrupt reaches only the main thread, so no object is created without its receipt.
        self._creator = ThreadPoolExecutor(1)
        self._ended, self._began = threading.Event(), time.time()

    def open(self, job: Object) -> str:
        """Create the Job whose deadline ends everything, and go on putting that off. Its uid."""
        self.create(job)
        self._renew()  # Now, so that the lack of a permission shows before a GPU is paid for.
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return self._receipts.objects[0].uid

    def create(self, manifest: Object) -> None:
        self._creator.submit(self._create, manifest).result()

    def close(self) -> None:
        """Raises DeploymentError if something may be left."""
        self._ended.set()
        self._creator.shutdown()
        _remove(self._receipts, self._path)

    def _create(self, manifest: Object) -> None:
        try:
            created = self._kubectl.create(manifest)
        except DeploymentError as error:
            if "(AlreadyExists)" not in str(error):
                raise
            raise DeploymentError(
                f"a {manifest['kind']} {manifest['metadata']['name']} is there already, and was"
                " left alone. If a killed run left it, use `inferdyno cleanup`; or rename the study"
            ) from None
        self._receipts.objects.append(Receipt.of(manifest["kind"], created))
        write_atomically(self._path, msgspec.json.encode(self._receipts))

    def _renew(self) -> None:
        # By the wall clock, which unlike the monotonic one runs while a laptop sleeps.
        seconds = math.ceil(time.time() - self._began + self._deadline_s)
        self._kubectl.replace_field(
            self._receipts.objects[0], "/spec/activeDeadlineSeconds", seconds
        )

    def _keep_renewing(self) -> None:
        while not self._ended.wait(self._deadline_s / _RENEWALS_A_DEADLINE):
            with suppress(DeploymentError):
                self._renew()


def remove_leftovers(folder: Path) -> None:
    for path in folder.glob(_RECEIPT_FILES.format(folder.stat().st_ino) + "*"):
        with suppress(DeploymentError, msgspec.MsgspecError):
            _remove(msgspec.json.decode(path.read_bytes(), type=_Receipts), path)


def remove(kubectl: Kubectl, objects: list[Receipt]) -> None:
    """Each is tried, whatever becomes of the others. It waits until they have gone."""
    failures = []
    for receipt in objects:
        try:
            kubectl.delete(receipt)
        except DeploymentError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    deadline = time.monotonic() + _GONE_WITHIN_S
    for receipt in objects:
        while kubectl.exists(receipt) and not impatient.wait(0.3):
            if time.monotonic() > deadline:
                raise DeploymentError(f"the {receipt.kind} {receipt.name} is still being deleted")


def _remove(receipts: _Receipts, path: Path) -> None:
    remove(receipts.kubectl, receipts.objects[::-1])
    path.unlink(missing_ok=True)
