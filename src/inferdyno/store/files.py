"""Append-only files, sealed with a checksum when they end."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from inferdyno.errors import DamagedRunError
from inferdyno.records import Reading, Sample, StoredFile


class _SampleWithRawGaps(Sample, gc=False):
    gaps_us: msgspec.Raw = msgspec.Raw(b"[]")  # type: ignore[assignment]


_BLOCK_BYTES = 2**18
_decode_with_raw_gaps = msgspec.json.Decoder(_SampleWithRawGaps).decode_lines
_decode_samples = msgspec.json.Decoder(Sample).decode_lines
_decode_readings = msgspec.json.Decoder(Reading).decode_lines


class AppendedFile:
    """Closing it writes its checksum into `record`."""

    def __init__(self, folder: Path, relative: str) -> None:
        self.record = StoredFile(path=relative)
        (folder / relative).parent.mkdir(exist_ok=True)
        self._file = (folder / relative).open("xb", buffering=0)
        self._digest = hashlib.sha256()
        self._lines = 0
        self._lock = threading.Lock()

    def append(self, lines: bytes) -> None:
        with self._lock:
            while lines:
                written = self._file.write(lines)
                self._digest.update(lines[:written])
                self._lines += lines.count(b"\n", 0, written)
                lines = lines[written:]

    def __enter__(self) -> AppendedFile:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, self._file:
            os.fsync(self._file.fileno())
        self.record.sha256, self.record.lines = self._digest.hexdigest(), self._lines


def read_blocks(folder: Path, stored: StoredFile) -> Iterator[bytes]:
    """Whole lines, a block at a time. At the end it checks them against the seal."""
    if stored.path.startswith("/") or ".." in stored.path.split("/"):
        raise DamagedRunError(f"{stored.path} lies outside the run's folder")
    digest, lines = hashlib.sha256(), 0
    try:
        with (folder / stored.path).open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                digest.update(block)
                lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                # A kill or a full disk can leave half a line at the end.
                yield block[: block.rfind(b"\n") + 1]
    except OSError as error:
        raise DamagedRunError(f"{stored.path} cannot be read: {error.strerror}") from None
    if stored.lines not in (None, lines):
        raise DamagedRunError(f"{stored.path} has {lines} lines, and should have {stored.lines}")
    if stored.sha256 not in (None, digest.hexdigest()):
        raise DamagedRunError(f"{stored.path} does not match its checksum")


def check_seal(folder: Path, stored: StoredFile) -> None:
    for _ in read_blocks(folder, stored):
        pass


def read_samples(folder: Path, stored: StoredFile) -> Iterator[Sequence[Sample]]:
    """In batches, so that a million samples are never in memory as objects.

    Their `gaps_us` are still JSON, which `to_columns` reads.
    """
    for block in read_blocks(folder, stored):
        try:
            yield _decode_with_raw_gaps(block)
        except (ValueError, msgspec.MsgspecError) as error:
            raise DamagedRunError(f"{stored.path} holds a damaged sample: {error}") from None


def read_readings(folder: Path, stored: StoredFile | None) -> list[Reading]:
    return [] if stored is None else _read_all(folder, stored, _decode_readings, "reading")


def read_records[Line](folder: Path, stored: StoredFile, kind: type[Line]) -> list[Line]:
    return _read_all(folder, stored, msgspec.json.Decoder(kind).decode_lines, kind.__name__.lower())


def _read_all[Line](
    folder: Path, stored: StoredFile, decode: Callable[[bytes], list[Line]], what: str
) -> list[Line]:
    try:
        return [each for block in read_blocks(folder, stored) for each in decode(block)]
    except (ValueError, msgspec.MsgspecError) as error:
        raise DamagedRunError(f"{stored.path} holds a damaged {what}: {error}") from None


def sealed(path: str, data: bytes) -> StoredFile:
    return StoredFile(path=path, sha256=hashlib.sha256(data).hexdigest(), lines=data.count(b"\n"))


def decode_samples(lines: bytes) -> list[Sample]:
    return _decode_samples(lines)
