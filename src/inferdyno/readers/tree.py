"""YAML as a tree that remembers where each value was written, and how."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import msgspec
import yaml

from inferdyno.errors import InputError
from inferdyno.readers.rows import FENCE, FENCE_FAULT

MAX_BYTES = 2**20
# PyYAML takes about a second to parse so many.
MAX_VALUES = 20_000
MAX_CHARACTERS = 16 * MAX_BYTES
MAX_DEPTH = 32
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float"))

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Node:
    # A dict or list of nodes, or a plain value.
    value: Any
    line: int | None = None
    # A scalar as typed, since YAML reads `on` as true and `1.10` as 1.1.
    text: str | None = None

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def find(self, keys: Keys) -> Node | None:
        if not keys:
            return self
        child = None
        if isinstance(keys[0], int):
            # Where a list may go, one value may stand alone.
            child = self.value[keys[0]] if isinstance(self.value, list) else self
        elif isinstance(self.value, dict):
            name = key_name(keys[0])
            respelt = (node for key, node in self.value.items() if key_name(key) == name)
            child = self.value.get(keys[0]) or next(respelt, None)
        return child.find(keys[1:]) if child else None

    def line_of(self, keys: Keys) -> int | None:
        """The line of the deepest of `keys` that was written."""
        found = self.find(keys)
        return found.line if found else self.line_of(keys[:-1])


def key_name(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def tree_of(value: object, keys: tuple[str, ...] = (), depth: int = 0) -> Node:
    if depth > MAX_DEPTH:
        raise InputError(f"{'.'.join(keys[:3])}: nested deeper than the limit of {MAX_DEPTH}")
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value, enc_hook=fspath)
    if isinstance(value, Mapping):
        return Node(
            {str(k): tree_of(each, (*keys, str(k)), depth + 1) for k, each in value.items()}
        )
    if isinstance(value, str | PathLike):
        return Node(str(value), text=str(value))
    if isinstance(value, Iterable):
        return Node([tree_of(each, keys, depth + 1) for each in value])
    return Node(value)


def read_yaml(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        loader = _Loader(data)
        root = loader.get_single_node()
        return Node(None) if root is None else _Builder(loader).build(root, 1, 0)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        line, column = (mark.line, mark.column) if mark else (0, 0)
        written = b"".join(data.splitlines()[line : line + 1]).decode("utf-8-sig", "replace")
        if written[column : column + 1] == "\t":
            cause = "a tab is not allowed here; YAML needs spaces"
        elif FENCE.match(written):
            cause = FENCE_FAULT
        raise InputError(f"{path}:{line + 1}: {cause}") from None
    except yaml.YAMLError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: not UTF-8 text ({cause})") from None
    except RecursionError:
        raise InputError(f"{path}: nested deeper than the limit of {MAX_DEPTH}") from None


class _Loader(yaml.SafeLoader):
    """Parsing is the slow part, so it stops at the limit and not at the end of the file."""

    _values = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        node = super().compose_node(parent, index)
        assert node
        self._values += index is not None  # A key has none.
        if self._values > MAX_VALUES:
            raise _error(node, f"more than {MAX_VALUES:,} values")
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        try:
            if not node.value.isascii():  # PyYAML leaves an emoji's two escapes apart.
                node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _error(node, "the text holds half a character") from None
        return node


class _Builder:
    def __init__(self, loader: _Loader) -> None:
        self._loader = loader
        self._values = self._characters = 0

    def build(self, node: yaml.Node, line: int, depth: int) -> Node:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _error(node, f"more than {MAX_VALUES:,} values, with aliases expanded")
        if depth > MAX_DEPTH:
            raise _error(node, f"nested deeper than the limit of {MAX_DEPTH}")
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth), line)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.build(n, n.start_mark.line + 1, depth + 1) for n in node.value], line)
        self._characters += len(node.value)
        if self._characters > MAX_CHARACTERS:
            raise _error(node, f"more than {MAX_CHARACTERS >> 20} MiB, with aliases expanded")
        try:
            typed = node.tag in _TYPED_TAGS
            value = self._loader.construct_object(node) if typed else node.value
        except ValueError, KeyError, IndexError:
            value = node.value
        return Node(value, line, node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        sources: list[dict[str, Node]] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error(key, "a key must be plain text")
            if key.value in own:
                raise _error(
                    key, f"'{key.value}' is given twice, first on line {own[key.value].line}"
                )
            child = self.build(value, key.start_mark.line + 1, depth + 1)
            if key.tag != "tag:yaml.org,2002:merge":
                own[key.value] = child
                continue
            for source in child.value if isinstance(child.value, list) else [child]:
                if not isinstance(source.value, dict):
                    raise _error(key, "only a mapping can be merged")
                sources.append(source.value)
        return {k: v for each in (*reversed(sources), own) for k, v in each.items()}


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
