"""One row of a user's file, in any of the usual layouts, as a draft."""

import json
from typing import Any

from inferdyno.readers.rows import Row, by_column_name, column_name, whole_number
from inferdyno.spec import MAX_TOKENS, Api
from inferdyno.workloads.draft import Draft, Message, fewest_tokens, text_of, user_turn

# In the order of preference: where there is a `prompt`, a `text` is something else.
TEXT_COLUMNS = ("prompt", "question", "instruction", "query", "input", "text", "message", "content")
_LIMIT_COLUMNS = ("maxcompletiontokens", "maxtokens", "outputtokens", "outputlength")
# A data set's row also has ids and labels, so of its fields only these go to the server.
_REQUEST_FIELDS = {
    column_name(name): name
    for name in (
        "tools", "tool_choice", "parallel_tool_calls", "response_format", "temperature", "top_p",
        "top_k", "stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs",
        "top_logprobs", "reasoning_effort", "chat_template_kwargs", "ignore_eos", "min_p",
        "min_tokens", "repetition_penalty", "repeat_penalty", "typical_p", "stop_token_ids",
        "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
        "json_schema", "grammar", "regex", "functions", "function_call",
    )
}  # fmt: skip
_OURS_TO_SET = (
    "model",
    "messages",
    "prompt",
    "stream",
    "stream_options",
    "n",
    "max_tokens",
    "max_completion_tokens",
)
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "model", "bot"), "assistant"),
    **{role: role for role in ("system", "developer", "tool", "function")},
}


def draft_from_row(row: Row, turns: int, in_table: bool) -> Draft | None:
    """None for a logged conversation in which the user never speaks."""
    value = row.value
    if isinstance(value, str | list):
        value = {"prompt" if isinstance(value, str) else "messages": value}
    if not isinstance(value, dict):
        raise row.error("expected a prompt: text, or an object with `prompt` or `messages`")
    named, api = by_column_name(value), None
    # A row that names a model beside its messages is a request as it was logged.
    is_request = not in_table and named.keys() >= {"model", "messages"} and "id" not in named
    if isinstance(body := value if is_request else named.get("body"), dict):
        api = _api_of(row, named.get("url"))
        named, fields = (
            by_column_name(body),
            {k: v for k, v in body.items() if k not in _OURS_TO_SET},
        )
    else:
        fields = {_REQUEST_FIELDS[k]: v for k, v in named.items() if k in _REQUEST_FIELDS}
    if in_table:
        named |= {"messages": _from_cell(row, named["messages"])} if "messages" in named else {}
        fields = {name: _from_cell(row, cell) for name, cell in fields.items()}
    elif named.get("n", 1) != 1 and ("messages" in named or api):
        raise row.error("`n` must be 1, since a request is timed as one answer")
    exchanges = _exchanges(row, named, turns)[:turns]
    if not exchanges:
        return None
    limit = next((named[name] for name in _LIMIT_COLUMNS if name in named), None)
    output_tokens = None if limit is None else whole_number(row, "max_tokens", limit, MAX_TOKENS)
    return Draft(
        turns=exchanges,
        input_tokens=fewest_tokens(text_of(exchanges[0])),
        fields=fields,
        api=api,
        output_tokens=output_tokens or None,
        # Some chat templates put the tools before any message, where no nonce can precede them.
        shared_tokens=len(json.dumps(fields["tools"])) + 256 if fields.get("tools") else 0,
        private=True,
    )


def _exchanges(row: Row, named: dict[str, Any], turns: int) -> list[list[Message]]:
    system = named.get("system") or named.get("systemprompt")
    opening = [{"role": "system", "content": system}] if isinstance(system, str) else []
    if "messages" in named:
        messages = opening + _messages(row, named["messages"])
        if turns > 1:
            return _split_at_replies(messages)
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()  # A training example ends with the answer.
        if not messages:
            raise row.error("there is no message to answer")
        return [messages]
    for name in ("conversations", "conversation"):
        if name in named:
            return _split_at_replies(opening + _messages(row, named[name]))
    texts = named["turns"] if isinstance(named.get("turns"), list) else [_text(row, named)]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise row.error("the prompt must be text, and not empty")
    return [opening + user_turn(texts[0]), *map(user_turn, texts[1:])]


def _text(row: Row, named: dict[str, Any]) -> Any:
    name = next((name for name in TEXT_COLUMNS if name in named), None)
    if name is None:
        raise row.error(
            f"no prompt here; expected messages, conversations, {', '.join(TEXT_COLUMNS)}"
        )
    if name == "instruction" and "input" in named:
        return f"{named['instruction']}\n\n{named['input']}"
    return named[name]


def _messages(row: Row, written: Any) -> list[Message]:
    if not isinstance(written, list) or not all(isinstance(each, dict) for each in written):
        raise row.error("messages must be a list of objects, each with a role and content")
    messages = []
    for each in written:
        message = {key.strip().lower(): value for key, value in each.items()}
        if "from" in message:
            message = {"role": message["from"], "content": message.get("value")}
        role, content = str(message.get("role")).strip().lower(), message.get("content")
        if role not in _ROLES:
            raise row.error(f"a message has the unknown role '{role[:40]}'")
        in_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
        if not (isinstance(content, str) or in_parts or _ROLES[role] == "assistant"):
            raise row.error("a message's content must be text, or a list of parts")
        messages.append(message | {"role": _ROLES[role]})
    return messages


def _split_at_replies(messages: list[Message]) -> list[list[Message]]:
    """The logged replies make way for the server's own."""
    exchanges = []
    pending: list[Message] = []
    for message in [*messages, {"role": "assistant"}]:
        if message["role"] in ("assistant", "tool", "function"):
            if any(each["role"] == "user" for each in pending):
                exchanges.append(pending)
                pending = []
        else:
            pending.append(message)
    return exchanges


def _api_of(row: Row, url: object) -> Api | None:
    if url is None:
        return None
    if not str(url).rstrip("/").endswith("/completions"):
        raise row.error(f"only chat and completions requests can be measured, not {str(url)[:60]}")
    return "chat" if "/chat/" in str(url) else "completions"


def _from_cell(row: Row, cell: str) -> Any:
    """A table's cell is text, whatever it holds."""
    for reading in (cell, cell.lower().replace(",", ".")):
        try:
            return json.loads(reading)
        except ValueError, RecursionError:
            continue
    if cell.startswith(("[", "{")):
        raise row.error("a cell that opens with a bracket must hold valid JSON")
    return cell
