"""One-token probes that learn a server's dialect, and how many words make a prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inferdyno.engines.dialect import Dialect
from inferdyno.measuring.messages import Endpoint
from inferdyno.records import Sample
from inferdyno.spec import Shape
from inferdyno.workloads.prompts import PromptSet
from inferdyno.workloads.tokenizer import token_counter

# Enough to average over the vocabulary, and short enough that no server cuts it.
_MOST_PROBE_WORDS = 512
_REFUSED_DIALECT = ("http_400", "http_422")

SendProbe = Callable[[Endpoint, PromptSet], Sample]


@dataclass(frozen=True)
class Calibration:
    endpoint: Endpoint
    words: int
    # The client's best count of a prompt's tokens.
    input_tokens: int
    # By the server's count; None if it gave none.
    framing_tokens: int | None


def calibrate(
    send: SendProbe, endpoint: Endpoint, dialects: Sequence[Dialect], shape: Shape
) -> Calibration:
    def probe(words: int) -> Sample:
        return send(endpoint, PromptSet(shape=shape, words=words, output_limit=1))

    for dialect in dialects:
        endpoint = replace(endpoint, dialect=dialect)
        bare = probe(0)
        if bare.error not in _REFUSED_DIALECT:
            break
    else:
        endpoint = replace(endpoint, dialect=dialects[0])

    def by_server(words: int) -> int | None:
        return probe(words).input_tokens

    def by_tokenizer(words: int) -> int:
        text = PromptSet(shape=shape, words=words).prompt(0).text
        return token_counter(endpoint.tokenizer)(text) if endpoint.tokenizer else len(text.split())

    # A probe carries no count of the client's, so any that it has is the server's.
    if framing := bare.input_tokens:
        words, tokens = _fit(shape.input_tokens, framing, by_server)
        return Calibration(replace(endpoint, sends_usage=True), words, tokens, framing)
    return Calibration(endpoint, *_fit(shape.input_tokens, by_tokenizer(0), by_tokenizer), None)


def _fit(target: int, framing: int, count: Callable[[int], int | None]) -> tuple[int, int]:
    """The words that bring a prompt nearest to `target` tokens, and the tokens expected."""
    if target <= framing:
        return 0, framing
    trial_words = min(target - framing, _MOST_PROBE_WORDS)
    counted = count(trial_words)
    # Every word is at least a token, so a smaller count is that of a cut prompt.
    tokens_a_word = max(1.0, (counted - framing) / trial_words) if counted else 1.0
    words = round((target - framing) / tokens_a_word)
    return words, round(framing + words * tokens_a_word)
