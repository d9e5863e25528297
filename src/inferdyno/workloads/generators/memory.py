"""Customer-memory tasks: support conversations with facts planted in known turns."""

import json
from dataclasses import dataclass
from typing import Any

from inferdyno.workloads.generators.grammar import Case, Writer

ATTRIBUTES = (
    "name", "city", "employer", "occupation", "language", "allergy", "pet_name", "partner_name",
    "hobby", "car", "birth_month", "contact_channel",
)  # fmt: skip
_DOMAINS = {
    "moving_house": "home", "wedding": "family", "new_baby": "family", "surgery": "health",
    "retirement": "work", "long_trip": "travel",
}  # fmt: skip
_FEWEST_FACTS = 3
_CHARACTERS_A_FACT = 1500
_TURNS_A_SESSION = 40
_RULES = """\
Rules:
- Record only what the customer says of themselves, not of others, and nothing the agent says.
- Copy values as written. Do not guess.
- Reply with one JSON object and nothing else. It must follow this schema:
"""


@dataclass(frozen=True)
class _History:
    text: str
    # The number of the turn that holds each planted sentence.
    turn_of: list[int]


def profile(writer: Writer, characters: int) -> Case:
    return _extraction(writer, characters, with_sources=False, known=0)


def profile_with_sources(writer: Writer, characters: int) -> Case:
    return _extraction(writer, characters, with_sources=True, known=0)


def deduplicate(writer: Writer, characters: int) -> Case:
    return _extraction(writer, characters, with_sources=False, known=0.4)


def event_summary(writer: Writer, characters: int) -> Case:
    event = writer.rng.choice(list(_DOMAINS))
    date = f"2027-{writer.rng.randint(1, 12):02d}-{writer.rng.randint(1, 28):02d}"
    history = _history(writer, characters, [writer.sentence(f"tell_{event}", date=date)], True)
    schema = _strict_object(
        event={"enum": list(_DOMAINS)},
        summary={"type": "string"},
        domain={"enum": sorted(set(_DOMAINS.values()))},
        confidence={"type": "number", "minimum": 0, "maximum": 1},
        valid_until={"type": "string", "description": "the event's date, as YYYY-MM-DD"},
    )
    task = "Find the one coming life event in this customer's history, and summarise it."
    expected = {"event": event, "domain": _DOMAINS[event], "valid_until": date}
    return Case(_prompt(task, schema, history.text), expected, schema)


def _extraction(writer: Writer, characters: int, with_sources: bool, known: float) -> Case:
    """`known` is the share of the facts that was learnt before, and must not be given again."""
    attributes = writer.rng.sample(ATTRIBUTES, len(ATTRIBUTES))
    values = {attribute: writer.say(attribute) for attribute in attributes}
    stated = attributes[: _FEWEST_FACTS + characters // _CHARACTERS_A_FACT]
    planted = [writer.sentence(f"tell_{each}", value=values[each]) for each in stated]
    prior = stated[: round(known * len(stated))]
    spent = sum(map(len, planted[_FEWEST_FACTS:])) + 45 * len(prior[1:])
    history = _history(writer, characters - spent, planted, in_sessions=bool(known))

    facts = [
        {"attribute": each, "value": values[each]} | ({"source_turn": turn} if with_sources else {})
        for each, turn in zip(stated, history.turn_of, strict=True)
        if each not in prior
    ]
    fact = {"attribute": {"enum": list(ATTRIBUTES)}, "value": {"type": "string"}}
    if with_sources:
        fact["source_turn"] = {"type": "integer"}
    schema = _strict_object(facts={"type": "array", "items": _strict_object(**fact)})
    task = "Extract the customer's profile facts from the conversation below."
    if with_sources:
        task += " Give the number of the turn that states each."
    learnt = [{"attribute": each, "value": values[each]} for each in prior]
    if known:
        task += f" Leave out what is known already.\nKnown already: {json.dumps(learnt)}"
    return Case(_prompt(task, schema, history.text), {"facts": facts}, schema, learnt)


def _prompt(task: str, schema: dict[str, Any], history: str) -> str:
    return f"{task}\n{_RULES}{json.dumps(schema)}\n\n{history}\n\nNow give the JSON object."


def _strict_object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _history(writer: Writer, characters: int, planted: list[str], in_sessions: bool) -> _History:
    rng = writer.rng
    turns: list[list[str]] = []
    while characters > 0 or not turns:
        speaker = "agent" if len(turns) % 2 else "customer"
        said = [writer.sentence(speaker) for _ in range(rng.randint(1, 4))]
        if (length := sum(map(len, said)) + len(said)) > characters:
            said = writer.sentences(speaker, characters)
        characters -= length + len(f"[{len(turns)}] {speaker}: ")
        turns.append(said)
    places = [rng.randrange(0, len(turns), 2) for _ in planted]
    for place, sentence in zip(places, planted, strict=True):
        turns[place].insert(rng.randint(0, len(turns[place])), sentence)
    lines = []
    for number, said in enumerate(turns):
        if in_sessions and number % _TURNS_A_SESSION == 0:
            lines.append(f"Session {number // _TURNS_A_SESSION + 1}")
        lines.append(f"[{number + 1}] {'Agent' if number % 2 else 'Customer'}: {' '.join(said)}")
    return _History("\n".join(lines), [place + 1 for place in places])
