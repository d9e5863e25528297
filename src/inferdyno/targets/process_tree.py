"""Ending the processes of one launch, and only those, even after inferdyno was killed."""

import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from inferdyno.store.manifest import write_atomically

TOKEN_VARIABLE = "INFERDYNO_LAUNCH"
SCRATCH_PREFIX = "inferdyno-"
GUARD_NAME = "inferdyno-guard"
# For the children that an engine leaves, and for what has been killed to be gone.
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
    shutdown_s: float = 0.0
    scratch: str = ""
    # A copy of a folder in use must not end the original's engine.
    folder_inode: int = 0

    def path_in(self, folder: Path) -> Path:
        return folder / f".running-{self.token}.json"

    def save(self, folder: Path) -> None:
        self.folder_inode = folder.stat().st_ino
        write_atomically(self.path_in(folder), msgspec.json.encode(self))


@contextmanager
def guarded(folder: Path, marker: Marker) -> Iterator[None]:
    """If this process is killed, a shell that waits on its pipe ends the launch in its place."""
    stop = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); import {__name__} as m;"
        " m.stop_leftovers(m.Path(sys.argv[1]), sys.argv[2])"
    )
    command = [sys.executable, "-P", "-c", stop, str(folder.absolute()), marker.token]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', GUARD_NAME, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guard:
        try:
            yield
        finally:
            guard.kill()


def stop_leftovers(folder: Path, token: str = "*") -> None:
    """End what a killed run left behind."""
    for path in list(folder.glob(f".running-{token}.json")):
        try:
            marker = msgspec.json.decode(path.read_bytes(), type=Marker)
        except msgspec.MsgspecError, FileNotFoundError:
            continue
        if marker.folder_inode != folder.stat().st_ino:
            continue
        # By now the number may be another program's.
        try:
            same = marker.pid and abs(psutil.Process(marker.pid).create_time() - marker.started) < 1
        except psutil.Error:
            same = False
        stop_tree(folder, marker if same else msgspec.structs.replace(marker, pid=None))
        if Path(marker.scratch).name.startswith(SCRATCH_PREFIX):
            shutil.rmtree(marker.scratch, ignore_errors=True)


def stop_tree(folder: Path, marker: Marker) -> bool:
    """Ask the engine to end, then what it leaves; kill the rest. True if none was killed."""
    members: set[psutil.Process] = set()
    try:
        members = members_of(marker)
        # An engine whose children end first takes that for a crash.
        leader = [each for each in members if each.pid == marker.pid]
        _terminate(leader, marker.shutdown_s)
        _terminate(members.difference(leader), _GRACE_S)
    finally:
        stubborn = [each for each in members | members_of(marker) if _is_alive(each)]
        for process in stubborn:
            with suppress(psutil.Error):
                process.kill()
        _wait_for_end(stubborn, _GRACE_S, threading.Event())
        marker.path_in(folder).unlink(missing_ok=True)
    return not stubborn


def members_of(marker: Marker) -> set[psutil.Process]:
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            in_session = os.getsid(pid) == marker.pid
            if in_session or process.environ().get(TOKEN_VARIABLE) == marker.token:
                found |= set() if process in found else {process, *process.children(recursive=True)}
    return {process for process in found if _is_alive(process)}


def _terminate(processes: Collection[psutil.Process], within_s: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    _wait_for_end(processes, within_s, impatient)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_for_end(
    processes: Collection[psutil.Process], within_s: float, give_up: threading.Event
) -> None:
    deadline = time.monotonic() + within_s
    while any(map(_is_alive, processes)) and time.monotonic() < deadline and not give_up.is_set():
        time.sleep(0.02)
