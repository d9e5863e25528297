"""What the measured path sends."""

from collections.abc import Callable

import msgspec

from inferdyno.records import Sample


class Request(msgspec.Struct, frozen=True, gc=False):
    index: int
    # The whole HTTP message, so that nothing is left to build when it is due.
    message: bytes
    prompt_hash: str
    # The client's own count of the prompt.
    input_tokens: int
    max_output_tokens: int
    fixed_length: bool = False
    shared_tokens: int = 0
    part: int = 0
    turn: int = 0
    # Gives the user's own words as JSON, which an error message must not repeat.
    private: Callable[[], bytes] | None = None
    # Builds the conversation's next turn from this one's sample and answer.
    follow_up: Callable[[Sample, str], Request] | None = None
