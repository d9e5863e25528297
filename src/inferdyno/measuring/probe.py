"""One-token probes that learn a server's dialect, and how it counts each kind of prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from inferdyno.engines.dialect import Dialect
from inferdyno.measuring.messages import Endpoint
from inferdyno.records import Sample
from inferdyno.spec import DEFAULT_INPUT_TOKENS, Shape
from inferdyno.workloads.draft import Ruler, fewest_tokens, text_of
from inferdyno.workloads.generators import GENERATORS
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import Series, has_chosen_length, parts_of
from inferdyno.workloads.tokenizer import token_counter

# Enough to average over the vocabulary, and short enough that no server cuts it.
_SHORT_PROBE_TOKENS = 512
# No vocabulary does better: a smaller count is that of a prompt that was cut.
_FEWEST_TOKENS_A_WORD, _FEWEST_TOKENS_A_CHARACTER = 1.0, 0.15
_USUAL_TOKENS_A_CHARACTER = 0.25
_REFUSED_DIALECT = ("http_400", "http_422")
_PASSING_REFUSALS = ("http_429", "http_500", "http_502", "http_503", "http_504", "disconnected")
_TRIES = 3

SendProbe = Callable[[Endpoint, Series], Sample]


@dataclass(frozen=True)
class Calibration:
    endpoint: Endpoint
    rulers: tuple[Ruler, ...]
    # The chat template and the nonce, by the server's count. None if it gave none.
    framing_tokens: int | None


@dataclass
class Prober:
    """It remembers each answer, so that a probe is sent again only if a busy server refused it."""

    endpoint: Endpoint
    dialects: Sequence[Dialect]
    _answers: dict[tuple[str, Shape, int], Sample] = field(default_factory=dict)

    def find_dialect(self, empty: Shape, seed: int, send: SendProbe) -> tuple[Endpoint, int | None]:
        """The endpoint as it wants to be asked, and its count of an empty prompt."""
        for dialect in self.dialects:
            endpoint = replace(self.endpoint, dialect=dialect)
            if (bare := self._probe(endpoint, empty, 0, seed, send)).error not in _REFUSED_DIALECT:
                break
        else:
            endpoint = replace(self.endpoint, dialect=self.dialects[0])
        framing = _server_count(bare)
        return replace(endpoint, sends_usage=bool(framing)), framing

    def calibrate(self, shape: Shape, seed: int, send: SendProbe) -> Calibration:
        parts = parts_of(shape)
        fixed = any(part.output_tokens or part.trace for part in parts)
        empty = Shape(api=parts[0].api, output_tokens=1 if fixed else None)
        endpoint, framing = self.find_dialect(empty, seed, send)

        def count(kind: Shape, units: int) -> int | None:
            if framing:
                return _server_count(self._probe(endpoint, kind, units, seed, send))
            text = text_of(_sized(kind, units, seed).open()(0).messages)
            return (token_counter(endpoint.tokenizer) if endpoint.tokenizer else fewest_tokens)(
                text
            )

        return Calibration(endpoint, tuple(_ruler_for(part, count) for part in parts), framing)

    def _probe(
        self, endpoint: Endpoint, kind: Shape, units: int, seed: int, send: SendProbe
    ) -> Sample:
        key = endpoint.dialect.name, kind, units
        for _ in range(_TRIES):
            answer = self._answers.get(key) or send(endpoint, _sized(kind, units, seed))
            if answer.error not in _PASSING_REFUSALS:
                self._answers[key] = answer
                break
        return answer


def _server_count(probe: Sample) -> int | None:
    return None if "tokens_estimated" in probe.warnings else probe.input_tokens


def _sized(kind: Shape, units: int, seed: int) -> Series:
    """A series whose first prompt has this many words, or characters, beyond its framing."""
    shape = replace(kind, input_tokens=units + 1)
    return Series(shape=shape, rulers=(Ruler(framing=1),), seed=seed, output_limit=1)


def _ruler_for(part: Shape, count: Callable[[Shape, int], int | None]) -> Ruler:
    if not has_chosen_length(part):
        return Ruler()
    fixed = part.output_tokens or part.trace
    kind = Shape(api=part.api, prompts=part.prompts, output_tokens=1 if fixed else None)
    if generator := GENERATORS.get(part.prompts or ""):
        usual, least, guess = (
            generator.usual_tokens,
            _FEWEST_TOKENS_A_CHARACTER,
            _USUAL_TOKENS_A_CHARACTER,
        )
    else:
        usual = 4 * _SHORT_PROBE_TOKENS if part.trace else None
        least = guess = _FEWEST_TOKENS_A_WORD
    target = usual_length(part.input_tokens or usual or DEFAULT_INPUT_TOKENS)
    ruler = Ruler(count(kind, 0) or 0, guess)
    short = min(target, ruler.framing + _SHORT_PROBE_TOKENS)
    # Random words are all alike, while a text's ratio shifts with its length.
    for tokens in (short, target, target) if generator else dict.fromkeys((short, target)):
        units = ruler.units_for(tokens)
        counted = count(kind, units) if units else None
        if counted is None or (tokens > short and counted < 0.8 * tokens):
            break
        ruler = Ruler(ruler.framing, max(least, (counted - ruler.framing) / units))
        # One token a word is exact at any length. Any other ratio is checked at full length.
        if ruler.tokens_a_unit == 1 or abs(counted - target) <= 0.005 * target:
            break
    return ruler
