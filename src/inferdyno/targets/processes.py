"""Running programs on this machine: an engine, the steps that prepare it, and other tools."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from inferdyno.errors import DeploymentError
from inferdyno.load.route import is_loopback
from inferdyno.redaction import Redactor
from inferdyno.store.files import AppendedFile
from inferdyno.targets.process_tree import TOKEN_VARIABLE, Marker, guarded, members_of, stop_tree

_TAIL_LINES = 20
_LONGEST_LINE_BYTES = 2**20
_POLL_S = 0.1


class LocalProcess:
    def __init__(
        self, process: subprocess.Popen[bytes], marker: Marker, log: AppendedFile, redact: Redactor
    ) -> None:
        self.stopped_cleanly: bool | None = None
        self._process, self._marker = process, marker
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._log_path = log.record.path
        self._copier = threading.Thread(target=self._copy_log, args=(log, redact), daemon=True)
        self._copier.start()

    def status(self, within_s: float = 0) -> int | None:
        """None while it runs."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within_s)
            self._copier.join(0.5)
        return self._process.returncode

    def check_alive(self, within_s: float = 0) -> None:
        if (status := self.status(within_s)) is not None:
            raise self.failure(f"the engine exited ({_how(status)})")

    def failure(self, cause: str) -> DeploymentError:
        return failure_with_log(cause, self._log_path, list(self._tail))

    def process_ids(self) -> set[int]:
        return {each.pid for each in members_of(self._marker)}

    def open_ports(self, serving_port: int) -> list[str] | None:
        """Where it listens beyond loopback. None if that is hidden, as a container's ports are."""
        addresses = set()
        try:
            for member in members_of(self._marker):
                with suppress(psutil.NoSuchProcess):
                    sockets = member.net_connections("tcp")
                    addresses |= {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}
        except psutil.AccessDenied:
            return None
        if not any(address and address.port == serving_port for address in addresses):
            return None
        return [
            f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
            for ip, port in sorted(filter(None, addresses))
            if ip in ("0.0.0.0", "::") or not is_loopback(ip)
        ]

    def _copy_log(self, log: AppendedFile, redact: Redactor) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(_LONGEST_LINE_BYTES):
                printed = redact(line.decode(errors="replace"))
                if (text := redact.without_echoes(printed)) != printed:
                    while line and not line.endswith(b"\n"):
                        line = output.readline(_LONGEST_LINE_BYTES)
                # A progress bar redraws its line; only the last state is worth showing.
                if shown := text.rstrip().rpartition("\r")[2]:
                    self._tail.append(shown)
                # Even on a full disk the pipe must be drained, or the engine blocks.
                with suppress(OSError, ValueError):
                    log.append(text.encode())


@dataclass(frozen=True)
class LocalHost:
    """Runs the commands of one launch, into one log."""

    folder: Path
    scratch: Path
    log: AppendedFile
    redact: Redactor

    @contextmanager
    def start(
        self, command: Sequence[str], env: dict[str, str], shutdown_s: float
    ) -> Iterator[LocalProcess]:
        marker, running = Marker(scratch=str(self.scratch), shutdown_s=shutdown_s), None
        marker.save(self.folder)
        with guarded(self.folder, marker):
            try:
                env = os.environ | {"PYTHONUNBUFFERED": "1"} | env | {TOKEN_VARIABLE: marker.token}
                try:
                    process = subprocess.Popen(
                        command,
                        env=env,
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.STDOUT,
                        start_new_session=True,
                    )
                except (OSError, ValueError) as error:
                    raise DeploymentError(self.redact(f"it cannot be run: {error}")) from None
                marker.pid = process.pid
                running = LocalProcess(process, marker, self.log, self.redact)
                with suppress(psutil.Error):
                    marker.started = psutil.Process(process.pid).create_time()
                marker.save(self.folder)
                yield running
            finally:
                alive = running and running.status() is None
                cleanly = stop_tree(self.folder, marker)
                if running:
                    running.stopped_cleanly = cleanly if alive else None
                    running.status(1)

    def run(
        self,
        what: str,
        command: Sequence[str],
        env: dict[str, str],
        on_tick: Callable[[LocalProcess], None],
    ) -> None:
        with self.start(command, env, shutdown_s=1) as process:
            while (status := process.status(_POLL_S)) is None:
                on_tick(process)
            if status:
                raise process.failure(f"{what} failed ({_how(status)})")


def failure_with_log(cause: str, log_path: str, lines: list[str]) -> DeploymentError:
    tail = "\n".join(f"  | {line[:400]}" for line in lines[-_TAIL_LINES:]) or "  (it is empty)"
    return DeploymentError(f"{cause}\n  The end of {log_path}:\n{tail}")


def output_of(
    command: list[str], sent: bytes | IO[bytes] | None = None, timeout_s: float = 60
) -> str:
    """Raises DeploymentError with the tool's own complaint."""
    from_file = None if isinstance(sent, bytes) else sent or subprocess.DEVNULL
    try:
        done = subprocess.run(
            command,
            input=sent if isinstance(sent, bytes) else None,
            stdin=from_file,
            capture_output=True,
            timeout=timeout_s,
            start_new_session=True,  # Ctrl-C must not break off a removal.
        )
    except subprocess.TimeoutExpired:
        raise DeploymentError(f"{command[0]} did not answer within {timeout_s:g} s") from None
    except OSError as error:
        raise DeploymentError(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())[-1000:]
        raise DeploymentError(f"{command[0]}: {complaint or _how(done.returncode)}")
    return done.stdout.decode(errors="replace")


def _how(status: int) -> str:
    return f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
