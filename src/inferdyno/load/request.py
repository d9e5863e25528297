"""What the measured path sends."""

import msgspec


class Request(msgspec.Struct, frozen=True, gc=False):
    index: int
    # The whole HTTP message, so that nothing is left to build when it is due.
    message: bytes
    prompt_hash: str
    # The client's own count, used only if the server gives none.
    input_tokens: int | None = None
    fixed_output_tokens: int | None = None
