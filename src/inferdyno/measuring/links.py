"""Ways to reach a worker: as a child process, or as the same child of a Ray actor."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from inferdyno.measuring.messages import read_frame, write_frame

_PIPE_BYTES = 2**20


class Link(Protocol):
    def send(self, payload: bytes) -> None: ...

    def receive(self) -> bytes:
        """Blocks. Raises EOFError once the worker has gone."""

    def close(self) -> None: ...


class ProcessLink:
    def __init__(self, entry: Sequence[str] = ()) -> None:
        their_inbox, self._to_worker = os.pipe()
        self._from_worker, their_outbox = os.pipe()
        if hasattr(fcntl, "F_SETPIPE_SZ"):
            # Room for seconds of samples, so that a slow disk does not hold up the worker.
            with suppress(OSError):
                fcntl.fcntl(their_outbox, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # Last on the path, so that it is found however this process found it, and hides nothing.
        package_folder = str(Path(__file__).parents[2])
        start = (
            f"import sys; sys.path.append({package_folder!r}); "
            f"from {__package__}.worker import main; main()"
        )
        self._process = subprocess.Popen(
            [*entry, sys.executable, "-P", "-c", start],
            stdin=their_inbox,
            stdout=their_outbox,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"},
            start_new_session=True,  # Ctrl-C is for the parent, which ends workers in order.
        )
        os.close(their_inbox)
        os.close(their_outbox)

    def send(self, payload: bytes) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death.
            write_frame(self._to_worker, payload)

    def receive(self) -> bytes:
        try:
            return read_frame(self._from_worker)
        except EOFError:
            os.close(self._from_worker)
            raise

    def close(self) -> None:
        os.close(self._to_worker)
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
