"""Ending the processes of one launch, and only those, even after inferdyno was killed."""

import os
import secrets
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from inferdyno.store.manifest import write_atomically

TOKEN_VARIABLE = "INFERDYNO_LAUNCH"
_MARKER = ".running.json"
_GRACE_S = 10.0
# Set by a second Ctrl-C: the user will not wait for a graceful end.
impatient = threading.Event()


class Marker(msgspec.Struct):
    """Written before a launch, so that there is no moment at which it cannot be found."""

    # In the environment of the engine, and so of its children.
    token: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    # An engine that renames its processes overwrites their environment.
    pid: int | None = None
    started: float = 0.0
    # A copy of a folder in use must not end the original's engine.
    folder_inode: int = 0

    def save(self, folder: Path) -> None:
        self.folder_inode = folder.stat().st_ino
        write_atomically(folder / _MARKER, msgspec.json.encode(self))


def stop_leftovers(folder: Path) -> int:
    """End what a killed run left behind, and say how many processes that was."""
    try:
        marker = msgspec.json.decode((folder / _MARKER).read_bytes(), type=Marker)
    except (FileNotFoundError, msgspec.MsgspecError):
        return 0
    if marker.folder_inode != folder.stat().st_ino:
        return 0
    # By now the number may be another program's.
    try:
        same = marker.pid and abs(psutil.Process(marker.pid).create_time() - marker.started) < 1
    except psutil.Error:
        same = False
    return stop_tree(folder, marker.token, marker.pid if same else None)


def stop_tree(folder: Path, token: str, session: int | None) -> int:
    """SIGTERM, then SIGKILL for what outlasts the grace period or a second Ctrl-C."""
    members: set[psutil.Process] = set()
    try:
        members = _members(token, session)
        for process in members:
            with suppress(psutil.Error):
                process.terminate()
        _wait_for_end(members, impatient)
    finally:
        stubborn = [each for each in {*members, *_members(token, session)} if _is_alive(each)]
        for process in stubborn:
            with suppress(psutil.Error):
                process.kill()
        _wait_for_end(stubborn, threading.Event())
        (folder / _MARKER).unlink(missing_ok=True)
    return len(members)


def _members(token: str, session: int | None) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session or process.environ().get(TOKEN_VARIABLE) == token:
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_for_end(processes: Collection[psutil.Process], give_up: threading.Event) -> None:
    deadline = time.monotonic() + _GRACE_S
    while any(map(_is_alive, processes)) and time.monotonic() < deadline and not give_up.is_set():
        time.sleep(0.02)
