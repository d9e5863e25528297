"""Ways to reach a worker: as a child process, or as the same child of a Ray actor."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from inferdyno.host import Workplace
from inferdyno.measuring.messages import read_frame, write_frame


class Link(Protocol):
    def send(self, payload: bytes) -> None: ...

    def receive(self) -> bytes:
        """Blocks. Raises EOFError once the worker has gone."""

    def close(self) -> None: ...


class ProcessLink:
    def __init__(self, place: Workplace | None = None) -> None:
        place = place or Workplace()
        their_inbox, self._to_worker = os.pipe()
        self._from_worker, their_outbox = os.pipe()
        # Last on the path, so that it is found however this process found it, and hides nothing.
        package_folder = str(Path(__file__).parents[2])
        start = (
            f"import sys; sys.path.append({package_folder!r}); "
            f"from {__package__}.worker import main; main()"
        )
        self._process = subprocess.Popen(
            [*place.entry, place.python, "-P", "-c", start],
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
