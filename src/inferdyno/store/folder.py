"""A run folder that is being written. One process holds it at a time."""

import fcntl
import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import msgspec

from inferdyno.errors import InputError
from inferdyno.records import Manifest, StoredFile
from inferdyno.store.files import AppendedFile, sealed
from inferdyno.store.manifest import MANIFEST, read_manifest, write_atomically, write_manifest

REPORT = "report.html"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._saving = threading.Lock()
        numbers = [re.match(r"\d+", file.name) for file in path.glob("*/[0-9]*-*")]
        self._numbers = count(1 + max((int(found[0]) for found in numbers if found), default=0))

    def stored_manifest(self) -> Manifest | None:
        if (self.path / MANIFEST).exists():
            return read_manifest(self.path / MANIFEST)
        if (self.path / REPORT).exists():
            raise InputError(
                f"{self.path} holds a {REPORT} that is no run's; choose another folder"
            )
        return None

    def save(self, manifest: Manifest) -> None:
        with self._saving:
            write_manifest(self.path / MANIFEST, manifest)

    def new_stem(self, label: str) -> str:
        """The start of a file name that nothing in the folder has had."""
        plain = re.sub(r"[^A-Za-z0-9.]+", "-", label.replace("=", ""))
        return f"{next(self._numbers):04d}-{plain[:80]}"

    def create(self, relative: str) -> AppendedFile:
        return AppendedFile(self.path, relative)

    def write_records(self, subfolder: str, records: Sequence[msgspec.Struct]) -> StoredFile:
        """Named by its content, so that writing the same again adds no file."""
        data = msgspec.json.Encoder().encode_lines(records)
        stored = sealed("", data)
        stored.path = f"{subfolder}/{(stored.sha256 or '')[:20]}.jsonl"
        (self.path / subfolder).mkdir(exist_ok=True)
        write_atomically(self.path / stored.path, data)
        return stored

    def keep_earlier_result(self) -> None:
        """Copy the manifest and report to numbered names. The samples stay where they are."""
        number = next(n for n in count(1) if not (self.path / f"manifest-{n}.json").exists())
        shutil.copy2(self.path / MANIFEST, self.path / f"manifest-{number}.json")
        if (self.path / REPORT).exists():
            (self.path / REPORT).rename(self.path / f"report-{number}.html")


@contextmanager
def hold_folder(path: Path) -> Iterator[RunFolder]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / ".lock").open("a")
    except OSError as error:
        raise InputError(f"cannot write to the folder {path}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another inferdyno is writing to {path}") from None
        yield RunFolder(path)
