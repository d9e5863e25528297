"""Server-sent events, as the WHATWG HTML standard defines their parsing (section 9.2.6)."""

from codecs import BOM_UTF8


class EventParser:
    """Turns a stream's bytes, split anywhere, into (event name, data) pairs."""

    __slots__ = ("_after_cr", "_data", "_first_line", "_name", "_partial", "between_events")

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._name = b""
        self._after_cr = False
        self._first_line = True
        # While true, a whole event may bypass `feed`.
        self.between_events = False

    def feed(self, piece: bytes) -> list[tuple[bytes, bytes]]:
        if not piece:
            return []
        if self._after_cr and piece[0] == 10:
            piece = piece[1:]
        self._after_cr = piece.endswith(b"\r")
        lines = piece.splitlines()  # For bytes this knows just LF, CR and CRLF.
        unfinished = lines.pop() if lines and piece[-1] not in b"\r\n" else None
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if unfinished is not None:
            self._partial.append(unfinished)
        if lines and self._first_line:
            self._first_line = False
            lines[0] = lines[0].removeprefix(BOM_UTF8)

        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                    self._data.clear()
                self._name = b""
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.removeprefix(b" ")
        self.between_events = not (self._partial or self._data or self._name or self._after_cr)
        return events
