"""Prompts that ask for free text, and so have no right answer."""

from inferdyno.workloads.generators.grammar import Case, Writer


def policy_brief(writer: Writer, characters: int) -> Case:
    notes = " ".join(writer.sentences("finding", characters))
    return Case(f"{writer.sentence('brief')}\n\nBackground: {notes}\n\nWrite at least 900 words.")


def chat(writer: Writer, characters: int) -> Case:
    return Case(" ".join(map(writer.sentence, ("situation", "ask", "manner"))))
