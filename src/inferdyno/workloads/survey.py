"""One pass over a user's file before anything starts, to find its faults and its size."""

import hashlib
from functools import lru_cache
from pathlib import Path

import msgspec

from inferdyno.errors import InputError
from inferdyno.workloads.prompt_files import files_in, read_drafts

_State = tuple[tuple[Path, int, int], ...]


def count_prompts(path: Path, turns: int) -> int:
    """Raises InputError, with the file and line, at the first row that cannot be sent."""
    return _count(path, turns, _state(path))


def digest_of_files(paths: list[Path]) -> str:
    return hashlib.sha256(b"".join(_digest(_state(path)) for path in paths)).hexdigest()[:20]


def _state(path: Path) -> _State:
    try:
        return tuple(
            (each, each.stat().st_size, each.stat().st_mtime_ns) for each in files_in(path)
        )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@lru_cache(maxsize=64)
def _count(path: Path, turns: int, _: _State) -> int:
    count = 0
    for row, draft in read_drafts(path, turns):
        count += 1
        try:
            msgspec.json.encode(draft)
        except UnicodeEncodeError, RecursionError:
            raise row.error("the text holds half a character, or is nested beyond reason") from None
    if not count:
        raise InputError(f"{path}: there is no prompt in it")
    return count


@lru_cache(maxsize=64)
def _digest(state: _State) -> bytes:
    digests = []
    for path, _, _ in state:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)
