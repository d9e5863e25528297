"""An engine as a process on this machine."""

import os
import shutil
import signal
import socket
import subprocess
import sysconfig
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from inferdyno.errors import DeploymentError
from inferdyno.redaction import Redactor
from inferdyno.store.files import AppendedFile
from inferdyno.targets.process_tree import TOKEN_VARIABLE, Marker, stop_tree

_TAIL_LINES = 20
_LONGEST_LINE_BYTES = 2**20


class LocalProcess:
    def __init__(
        self, process: subprocess.Popen[bytes], log: AppendedFile, redact: Redactor
    ) -> None:
        self._process = process
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._log_path = log.record.path
        self._copier = threading.Thread(target=self._copy_log, args=(log, redact), daemon=True)
        self._copier.start()

    def check_alive(self, within_s: float = 0) -> None:
        try:
            status = self._process.wait(within_s)
        except subprocess.TimeoutExpired:
            return
        self._copier.join(0.5)
        how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
        raise self.failure(f"the engine exited ({how})")

    def failure(self, cause: str) -> DeploymentError:
        tail = "\n".join(f"  | {line}" for line in list(self._tail)) or "  (it is empty)"
        return DeploymentError(f"{cause}\n  The end of {self._log_path}:\n{tail}")

    def reap(self) -> None:
        self._process.poll()
        self._copier.join(2)

    def _copy_log(self, log: AppendedFile, redact: Redactor) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(_LONGEST_LINE_BYTES):
                text = redact(line.decode(errors="replace"))
                # A progress bar redraws its line; only the last state is worth showing.
                if shown := text.rstrip().rpartition("\r")[2]:
                    self._tail.append(shown[:400])
                # Even on a full disk the pipe must be drained, or the engine blocks.
                with suppress(OSError, ValueError):
                    log.append(text.encode())


@contextmanager
def run_locally(
    command: list[str], env: dict[str, str], folder: Path, log: AppendedFile, redact: Redactor
) -> Iterator[LocalProcess]:
    marker, running = Marker(), None
    marker.save(folder)
    try:
        try:
            process = subprocess.Popen(
                command,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | env | {TOKEN_VARIABLE: marker.token},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise DeploymentError(f"{command[0]} cannot be run: {error.strerror}") from None
        marker.pid = process.pid
        running = LocalProcess(process, log, redact)
        with suppress(psutil.Error):
            marker.started = psutil.Process(process.pid).create_time()
        marker.save(folder)
        yield running
    finally:
        stop_tree(folder, marker.token, marker.pid)
        if running:
            running.reap()


def find_program(name: str) -> str | None:
    """Beside this Python first: its environment need not be activated."""
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def reported_version(command: list[str]) -> str | None:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
        for line in (done.stdout + done.stderr).decode(errors="replace").splitlines():
            if line.startswith("version:"):
                return line.removeprefix("version:").strip()
    return None
