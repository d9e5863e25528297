"""Allow or Prohibit, on listings whose label follows from the rules in the prompt."""

import re

from inferdyno.quality.answer_text import stated_answers
from inferdyno.quality.protocol import Mark, TaskKind
from inferdyno.quality.sources import generated
from inferdyno.records import Label, Transcript
from inferdyno.workloads.generators import GENERATORS

_DECISION = re.compile(
    r"(?:(\b(?:not|cannot|never|no|nothing) |n't |\bdis)|(?<![a-z]))(?:be |is )?"
    r"(?:(allow)|prohibit)(?:ed)?(?![a-z]| to )",
    re.IGNORECASE,
)
_BARE_WORD = re.compile(
    r"(?:^|:)[ *_#`\"]*(?:allow|prohibit)(?:ed)?[ *_`\"]*(?:[.,:;(-]|$)",
    re.IGNORECASE | re.MULTILINE,
)


def _decision(text: str) -> str | None:
    """From the first of these that names only one: a stated answer, a bare word, the whole."""
    stated = [each.passage for each in reversed(stated_answers(text))]
    for passage in (*stated, *reversed(_BARE_WORD.findall(text)), text):
        found = {bool(allow) != bool(negated) for negated, allow in _DECISION.findall(passage)}
        if len(found) == 1:
            return "Allow" if found.pop() else "Prohibit"
    return None


def _mark(label: Label, said: Transcript) -> Mark:
    decision = _decision(said.content)
    right = float(decision == label.expected)
    shares = {f"{label.expected.lower()}_recall": (right, 1.0)}
    return (
        Mark(right, decision, shares) if decision else Mark(None, "neither word, or both", shares)
    )


KIND = TaskKind(
    items=lambda task: generated(task, ("compliance",), 1000),
    marker=lambda _: _mark,
    keys=("input_tokens",),
    input_tokens=GENERATORS["compliance"].usual_tokens,
    generates=True,
    chance=0.5,
)
