"""A task made ready: the prompts to send, and the label of each."""

from dataclasses import dataclass

from inferdyno.digests import digest
from inferdyno.errors import InputError
from inferdyno.quality.protocol import Item, Marker, TaskKind
from inferdyno.quality.tasks import TASKS
from inferdyno.records import Label
from inferdyno.spec import Task
from inferdyno.workloads.draft import Message
from inferdyno.workloads.series import Prompt

# Answers are greedy and stop by themselves, whatever a logged request or a workload asked for.
OVERRULED_FIELDS = ("temperature", "ignore_eos", "min_tokens", "logprobs", "top_logprobs")
_KEY_DIGITS = 16


@dataclass(frozen=True)
class Paper:
    task: Task
    # In the same order. A prompt's hash is its label's key.
    prompts: list[Prompt]
    labels: list[Label]
    # How many a task that reads a file could ask.
    available: int | None
    marker: Marker | None


def prepare(task: Task) -> Paper:
    """Raises InputError for anything wrong with the task or its files."""
    kind = TASKS[task.task]
    marker = kind.marker(task) if kind.marker else None
    pairs: dict[str, tuple[Prompt, Label]] = {}
    lots: dict[str, str] = {}
    for item in kind.items(task):
        prompt = _prompt_for(item, task, kind)
        lots[prompt.hash] = digest([task.seed or 0, item.draft.turns[0]], _KEY_DIGITS)
        label = Label(prompt.hash, item.place, item.expected, item.schema)
        # A prompt that is there twice would count as two pieces of evidence.
        _, first = pairs.setdefault(prompt.hash, (prompt, label))
        if (first.expected, first.schema) != (label.expected, label.schema):
            raise InputError(f"{label.place}: the same prompt has another answer at {first.place}")
    if not pairs:
        raise InputError(f"{task.data} holds no item")
    # A larger limit keeps the items of a smaller one, whatever the file's order or the options.
    drawn = set(sorted(pairs, key=lots.__getitem__)[: task.limit])
    prompts, labels = zip(*(pair for key, pair in pairs.items() if key in drawn), strict=True)
    endless = kind.generates and not task.data
    return Paper(task, list(prompts), list(labels), None if endless else len(pairs), marker)


def _prompt_for(item: Item, task: Task, kind: TaskKind) -> Prompt:
    draft = item.draft
    messages = _instructed(draft.turns[0], task.system, task.instruction or kind.instruction)
    fields = {k: v for k, v in draft.fields.items() if k not in OVERRULED_FIELDS}
    fields |= {"tools": task.tools} if task.tools and "tools" not in fields else {}
    api = draft.api or task.api or "chat"
    limit = task.max_output_tokens or draft.output_tokens or kind.max_output_tokens
    return Prompt(
        api=api,
        messages=messages,
        fields=fields,
        # Answers for agreement come with log-probabilities, so they are other answers.
        hash=digest([api, messages, fields, limit, kind.marker is None], _KEY_DIGITS),
        input_tokens=draft.input_tokens,
        shared_tokens=0,
        max_output_tokens=limit,
        fixed_length=False,
        private=draft.private or bool(task.system or task.instruction or task.tools),
        part=0,
    )


def _instructed(
    messages: list[Message], system: str | None, instruction: str | None
) -> list[Message]:
    opening = [{"role": "system", "content": system}] if system else []
    *earlier, last = messages
    if instruction and isinstance(content := last["content"], str):
        last = last | {"content": f"{content.rstrip()}\n\n{instruction}"}
    elif instruction:
        last = last | {"content": [*content, {"type": "text", "text": instruction}]}
    return [*opening, *earlier, last]
