"""The manifest on disk. It carries its own checksum."""

import hashlib
import os
from pathlib import Path

import msgspec

from inferdyno.errors import DamagedRunError
from inferdyno.records import FORMAT, Manifest

MANIFEST = "manifest.json"
_UNSIGNED = "0" * 64


class _Header(msgspec.Struct):
    format: int
    checksum: str = ""


def write_manifest(path: Path, manifest: Manifest) -> None:
    manifest.checksum = _UNSIGNED
    unsigned = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    manifest.checksum = hashlib.sha256(unsigned).hexdigest()
    write_atomically(path, unsigned.replace(_UNSIGNED.encode(), manifest.checksum.encode(), 1))


def read_manifest(path: Path) -> Manifest:
    try:
        data = path.read_bytes()
        header = msgspec.json.decode(data, type=_Header)
        if header.format > FORMAT:
            raise DamagedRunError(
                f"{path} has format {header.format}: upgrade inferdyno to read it"
            )
        unsigned = data.replace(header.checksum.encode(), _UNSIGNED.encode(), 1)
        if hashlib.sha256(unsigned).hexdigest() != header.checksum:
            raise DamagedRunError(f"{path} does not match its checksum")
        return msgspec.json.decode(data, type=Manifest)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise DamagedRunError(f"{path} cannot be read: {error}") from None


def write_atomically(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds the old content or the new and never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
