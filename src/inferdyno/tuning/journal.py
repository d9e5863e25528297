"""The trials so far, kept in the folder so that a search resumes."""

from pathlib import Path
from typing import Literal, final

import msgspec

from inferdyno.errors import InputError
from inferdyno.spec import Cell, Settings
from inferdyno.store.manifest import MANIFEST, write_atomically

JOURNAL = "tuning.json"
# Of its fingerprint, and of the digests that name its runs' folders.
DIGITS = 8


@final
class Trial(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    settings: Settings
    outcome: Literal["measured", "ended early", "missed the targets", "failed"]
    # Output tokens/s within the targets, for each dollar an hour; unpriced, for each accelerator.
    # Of one that ended early, what it had reached.
    score: float
    # What the score was divided by.
    outlay: float
    # Where it did best on its first workload, and its output tokens/s there.
    best_cell: Cell | None = None
    best_cell_tokens_per_s: float | None = None
    reason: str | None = None


class Journal(msgspec.Struct):
    # Of all that a score depends on, beside the settings.
    fingerprint: str
    trials: list[Trial] = []

    def save(self, folder: Path) -> None:
        write_atomically(folder / JOURNAL, msgspec.json.format(msgspec.json.encode(self)))

    def ranked(self) -> list[Trial]:
        measured = (each for each in self.trials if each.outcome == "measured")
        return sorted(measured, key=lambda each: -each.score)


def open_journal(folder: Path, fingerprint: str) -> Journal:
    path = folder / JOURNAL
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} already holds a result; choose another folder")
    if not path.exists():
        return Journal(fingerprint)
    try:
        journal = msgspec.json.decode(path.read_bytes(), type=Journal)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is damaged ({error}); delete it, and it is rebuilt") from None
    if journal.fingerprint != fingerprint:
        raise InputError(
            f"{folder} holds trials of another deployment, workload, price or targets; choose"
            " another folder"
        )
    return journal
