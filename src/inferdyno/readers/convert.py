"""A tree into the types of `spec`, collecting every mistake on the way."""

import math
import numbers
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from inferdyno.errors import suggest
from inferdyno.readers.tree import Keys, Node, key_name
from inferdyno.spec import ApiPrice, SharedPrefix, Spread, Target, Task

_SECONDS = {
    **dict.fromkeys(("us", "µs"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
_SHORT_NAMES = {
    "bf16": "bfloat16", "fp16": "float16", "f16": "float16", "fp32": "float32", "f32": "float32",
    "gpu": "cuda", "k8s": "kubernetes", "ray_service": "rayservice",
}  # fmt: skip
# YAML reads {port} as a mapping.
_UNQUOTED_PLACEHOLDERS = [{name: None} for name in ("host", "port", "model")]
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Finding the nearest valid name is slow, and no one reads on beyond this.
MOST_PROBLEMS = 100


@dataclass(frozen=True)
class Problem:
    keys: Keys
    cause: str
    # Where the keys no longer lead to it.
    line: int | None = None


class _MistakeError(Exception):
    pass


@dataclass
class Converter:
    problems: list[Problem] = field(default_factory=list)
    # An inherited mistake comes again and again, and counts once.
    _causes: set[str] = field(default_factory=set)

    @property
    def gave_up(self) -> bool:
        return len(self._causes) >= MOST_PROBLEMS

    def convert(self, node: Node, kind: Any, keys: Keys = ()) -> Any:
        """The value; or None, having added to `problems`."""
        try:
            return None if self.gave_up else self._convert(node, kind, keys)
        except _MistakeError as mistake:
            self._note(keys, str(mistake))
            return None

    def _note(self, keys: Keys, cause: str) -> None:
        self.problems.append(Problem(keys, cause))
        self._causes.add(cause)

    def _convert(self, node: Node, kind: Any, keys: Keys) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            return _json_value(node)
        if origin in (Union, UnionType):
            if Spread in arguments and isinstance((spread := _as_spread(node)).value, dict):
                return self._struct(spread, Spread, keys)
            return self._convert(node, next(a for a in arguments if a is not NoneType), keys)
        if origin is tuple:
            items = _items(node, split=arguments[0] is not str)
            values = [self.convert(n, arguments[0], (*keys, i)) for i, n in enumerate(items)]
            return tuple(_or_blank(value, arguments[0]) for value in values)
        if origin is dict:
            return {
                self.convert(Node(key, text=key), arguments[0], (*keys, key)): _or_blank(
                    self.convert(child, arguments[1], (*keys, key)), arguments[1]
                )
                for key, child in _entries(node).items()
            }
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            return self._struct(node, kind, keys)
        if kind is str and node.plain() in _UNQUOTED_PLACEHOLDERS:
            return f"{{{min(node.value)}}}"
        if isinstance(node.value, dict | list) or node.value is None:
            several = isinstance(node.value, list) and keys[:1] == ("deployments",)
            hint = "; to try several, list them under `matrix`" if several else ""
            raise _MistakeError(f"expected a single value, found {_found(node)}{hint}")
        if origin is Literal:
            return _choice(node, arguments)
        if origin is Annotated:
            return _number(node, *arguments)
        return _boolean(node) if kind is bool else node.text or str(node.value)

    def _struct(self, node: Node, kind: type[msgspec.Struct], keys: Keys) -> Any:
        if kind is SharedPrefix and not isinstance(node.value, dict):
            node = Node({"share": node})
        if kind is ApiPrice and not isinstance(node.value, dict):
            node = Node(dict(zip(("input", "output"), _pair(node), strict=True)))
        if kind is Target and not isinstance(node.value, dict):
            node = Node({"kind": node})
        if kind is Task and not isinstance(node.value, dict):
            node = Node({"task": node})
        fields = _fields_of(kind)
        values, seen = {}, set()
        for key, child in _entries(node).items():
            if self.gave_up:
                return None
            name = key_name(key)
            if name in seen:
                self._note((*keys, key), f"'{name}' is given twice")
            elif name not in fields:
                self._note((*keys, key), _unknown_key(key, kind))
            elif child.value is not None:
                values[name] = self.convert(child, fields[name].type, (*keys, name))
            seen.add(name)
        missing = [name for name, each in fields.items() if each.required and name not in values]
        if missing:
            raise _MistakeError(f"'{missing[0]}' is missing")
        if any(values[name] is None for name in values if fields[name].required):
            return None
        return kind(**{name: value for name, value in values.items() if value is not None})


@cache
def _fields_of(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {each.name: each for each in msgspec.structs.fields(kind)}


def _or_blank(value: Any, kind: Any) -> Any:
    """Text that had a mistake must not break the checks of the rest."""
    return "" if value is None and kind is str else value


@lru_cache(MOST_PROBLEMS)
def _unknown_key(key: str, kind: type[msgspec.Struct]) -> str:
    if ":" in key:
        return f"unknown key '{key}'; YAML needs a space after the colon"
    for each in _fields_of(kind).values():
        if key_name(key) in getattr(each.type, "__struct_fields__", ()):
            return f"'{key}' belongs under '{each.name}'"
    return f"unknown key '{key}'; {suggest(key_name(key), kind.__struct_fields__)}"


def _entries(node: Node) -> dict[str, Node]:
    if node.value is not None and not isinstance(node.value, dict):
        # Not quoted: a header or a variable that was typed on one line may hold a key.
        found = "a list" if isinstance(node.value, list) else "a single value"
        raise _MistakeError(f"expected keys and values, found {found}")
    return node.value or {}


def _items(node: Node, split: bool) -> list[Node]:
    """A list; or one value; or, as on a command line, values with commas between them."""
    if isinstance(node.value, list):
        items: list[Node] = node.value
    elif split and isinstance(node.value, str):
        items = [Node(part.strip(), text=part.strip()) for part in node.value.split(",")]
    else:
        return [node]
    if split and any(re.fullmatch(r"0\d\d", item.text or "") for item in items[1:]):
        raise _MistakeError("a comma separates values here; write 1024, not 1,024")
    if split and not items:
        raise _MistakeError("the list is empty")
    return items


def _pair(node: Node) -> list[Node]:
    if len(items := _items(node, split=True)) != 2:
        raise _MistakeError("expected dollars a million input and output tokens, as in 0.10,0.40")
    return items


def _as_spread(node: Node) -> Node:
    """`100-900` and `500±100` are short for the keys that they stand for."""
    found = re.fullmatch(r"(\d+) *(-|\.\.|±|\+-|\+/-) *(\d+)", (node.text or "").strip())
    if not found:
        return node
    names = ("min", "max") if found[2] in ("-", "..") else ("mean", "stddev")
    return Node(
        {name: Node(text, text=text) for name, text in zip(names, found.group(1, 3), strict=True)}
    )


def _json_value(node: Node) -> Any:
    try:
        return msgspec.to_builtins(node.plain())
    except TypeError as error:
        raise _MistakeError(f"expected a JSON value: {error}") from None


def _choice(node: Node, choices: tuple[str, ...]) -> str:
    name = key_name(str(node.value))
    name = _SHORT_NAMES.get(name, name)
    for choice in choices:
        if key_name(choice) == name:
            return choice
    raise _MistakeError(f"{_found(node)} is not valid here; {suggest(name, choices)}")


def _boolean(node: Node) -> bool:
    value = _BOOLEANS.get(str(node.value).lower())
    if value is None:
        raise _MistakeError(f"expected true or false, found {_found(node)}")
    return value


def _number(node: Node, kind: type, limits: msgspec.Meta) -> int | float:
    is_duration = bool(limits.extra and limits.extra.get("duration"))
    is_share = bool(limits.extra and limits.extra.get("share"))
    number: float = math.nan
    if is_duration and node.text is not None:
        number = _seconds(node.text)
    elif is_share and node.text is not None and "%" in node.text:
        with suppress(ValueError):
            number = float(node.text.strip("±% ")) / 100
    elif node.text is not None:
        with suppress(ValueError):
            number = int(node.text) if node.text.isdecimal() else float(node.text)
    elif isinstance(node.value, numbers.Real) and not isinstance(node.value, bool):
        number = node.value  # type: ignore[assignment]
    if abs(number) < 1e300 and (kind is float or number == int(number)):
        with suppress(msgspec.ValidationError):
            checked: float = msgspec.convert(kind(number), Annotated[kind, limits])
            return checked
    if is_duration:
        raise _MistakeError(f"expected a time above 0 and up to 30 days, found {_found(node)}")
    if is_share:
        raise _MistakeError(
            f"expected a share between 0 and 1, as in 0.25 or 25%, found {_found(node)}"
        )
    least = f"above {limits.gt}" if limits.gt is not None else f"from {limits.ge}"
    what = "a whole number" if kind is int else "a number"
    raise _MistakeError(f"expected {what} {least} up to {limits.le:,.0f}, found {_found(node)}")


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([^\d\s.,]*)", text.strip().lower())
    if not found:
        raise _MistakeError(f"expected a time such as 30ms, 2s or 5m, found '{text[:60]}'")
    number, unit = found.groups()
    if not unit:
        raise _MistakeError(f"'{text}' needs a unit, as in {number}ms or {number}s")
    if unit not in _SECONDS:
        raise _MistakeError(f"unknown unit '{unit}'; {suggest(unit, ('ms', 's', 'm', 'h'))}")
    return round(float(number) * _SECONDS[unit], 9)


def _found(node: Node) -> str:
    if isinstance(node.value, dict | list):
        return "keys and values" if isinstance(node.value, dict) else "a list"
    return "nothing" if node.value is None else f"'{(node.text or str(node.value))[:60]}'"
