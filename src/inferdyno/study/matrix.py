"""A `matrix` multiplied out into named deployments."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath

from inferdyno.errors import suggest
from inferdyno.readers.convert import Problem
from inferdyno.readers.tree import Keys, Node, key_name
from inferdyno.spec import Deployment, Hardware, Settings, Shape, Sweep
from inferdyno.study.inherit import entries_of, merge, named_entries, with_deployments

MAX_DEPLOYMENTS = 1000
_EXCLUDE = "exclude"
# For each key whose values an axis may list, the section that it belongs under.
_SECTIONS: dict[str, str | None] = {
    **dict.fromkeys(set(Deployment.__struct_fields__) - {"extends", "matrix"}),
    **dict.fromkeys(Settings.__struct_fields__, "settings"),
    **dict.fromkeys(Hardware.__struct_fields__, "hardware"),
}


@dataclass(frozen=True)
class _Choice:
    # As it stands in a name, and as `exclude` refers to it.
    label: str
    written: str
    changes: Node


class _MatrixError(Exception):
    def __init__(self, node: Node, cause: str) -> None:
        self.line, self.cause = node.line, cause


def expand_matrices(root: Node, problems: list[Problem]) -> Node:
    """The study's own matrix multiplies every deployment that is launched."""
    top = named_entries(root)
    common, section = top.get("matrix", Node(None)), top.get("deployments", Node(None))
    written = entries_of(section)
    if not written and common.value and not section.value:
        written = {"": Node({}, common.line)}
    expanded: dict[str, Node] = {}
    for name, node in written.items():
        own = named_entries(node)
        matrix = own.get("matrix", Node(None))
        if "url" not in own and not ("matrix" in own and matrix.value is None):
            matrix = merge(common, matrix, verbatim=True) if matrix.value else common
        try:
            for new_name, new in _expand(name, node, matrix, MAX_DEPLOYMENTS - len(expanded)):
                if new_name in expanded or (new_name != name and new_name in written):
                    raise _MatrixError(matrix, f"two deployments would be named '{new_name}'")
                expanded[new_name] = new
        except _MatrixError as error:
            keys: Keys = ("deployments", name, "matrix") if "matrix" in own else ("matrix",)
            problems.append(Problem(keys, error.cause, error.line))
    if not written:
        return root
    kept = {k: v for k, v in root.value.items() if key_name(k) != "matrix"}
    return with_deployments(replace(root, value=kept), expanded)


def _expand(name: str, node: Node, matrix: Node, room: int) -> list[tuple[str, Node]]:
    if not matrix.value:
        return [(name, node)]
    if not isinstance(matrix.value, dict):
        raise _MatrixError(matrix, "expected axes, such as kv_cache: [bfloat16, fp8]")
    written = _axes_of(matrix)
    exclude = written.pop(_EXCLUDE, Node([]))
    if math.prod(len(entries_of(each) or _listed(each)) for each in written.values()) > room:
        raise _MatrixError(matrix, f"it makes more than {MAX_DEPLOYMENTS:,} deployments")
    axes = {axis: _choices(axis, each) for axis, each in written.items()}
    values = {axis: dict.fromkeys(each.written for each in own) for axis, own in axes.items()}
    excluded = {each for rule in _listed(exclude) for each in _excluded_by(rule, values)}
    base = replace(node, value={k: v for k, v in named_entries(node).items() if k != "matrix"})
    deployments = []
    for choices in itertools.product(*axes.values()):
        if tuple(choice.written for choice in choices) not in excluded:
            merged = base
            for choice in choices:
                merged = merge(merged, choice.changes, verbatim=False)
            label = "-".join(filter(None, (name, *(choice.label for choice in choices))))
            deployments.append((label, replace(merged, line=node.line)))
    if not deployments:
        raise _MatrixError(exclude, "it excludes every deployment")
    return deployments


def _axes_of(matrix: Node) -> dict[str, Node]:
    """A setting may also be written under its section, or after it with a dot."""
    axes: dict[str, Node] = {}
    for axis, node in named_entries(matrix).items():
        inner = named_entries(node)
        nested = axis in _SECTIONS.values() and inner and inner.keys() <= _SECTIONS.keys()
        axes |= inner if nested else {axis.rpartition(".")[2]: node}
    return {axis: node for axis, node in axes.items() if node.value is not None}


def _choices(axis: str, node: Node) -> list[_Choice]:
    if node.value in ([], {}):
        raise _MatrixError(node, f"the axis '{axis}' is empty")
    if isinstance(node.value, dict):
        return [_variant(name, changes) for name, changes in node.value.items()]
    if axis in (*Sweep.__struct_fields__, *Shape.__struct_fields__):
        raise _MatrixError(node, f"'{axis}' varies under `loads` or `workloads`, for all alike")
    if axis not in _SECTIONS:
        raise _MatrixError(node, f"'{axis}' is no setting; {suggest(axis, sorted(_SECTIONS))}")
    choices = []
    for value in _listed(node):
        changes = Node({axis: value}, value.line)
        if section := _SECTIONS[axis]:
            changes = Node({section: changes}, value.line)
        choices.append(_Choice(_label(axis, value), _written(value), changes))
    if len({choice.label for choice in choices}) < len({choice.written for choice in choices}):
        return [replace(choice, label=choice.written) for choice in choices]
    return choices


def _variant(name: str, changes: Node) -> _Choice:
    if not isinstance(changes.value, dict | None):
        raise _MatrixError(changes, f"expected a deployment's keys under '{name}'")
    if nested := named_entries(changes).keys() & {"extends", "matrix"}:
        raise _MatrixError(changes, f"'{min(nested)}' cannot be used inside a matrix")
    return _Choice(name, name.lower(), replace(changes, value=changes.value or {}))


def _label(axis: str, value: Node) -> str:
    if isinstance(value.value, dict):
        return ",".join(f"{key}={_last_part(each)}" for key, each in value.value.items())
    # A number or a switch would say nothing without its name.
    return _last_part(value) if isinstance(value.value, str) else f"{axis}={_written(value)}"


def _last_part(value: Node) -> str:
    return PurePath(value.text or _written(value)).name


def _written(value: Node) -> str:
    if isinstance(value.value, list):
        return ",".join(map(_written, value.value))
    if isinstance(value.value, dict):
        return _label("", value).lower()
    return "default" if value.value is None else str(value.value).lower()


def _excluded_by(node: Node, axes: Mapping[str, Collection[str]]) -> Iterator[tuple[str, ...]]:
    if not named_entries(node):
        raise _MatrixError(node, "expected an axis and its value, for each that is excluded")
    rule = dict(axes)
    for axis, values in named_entries(node).items():
        if axis not in axes:
            raise _MatrixError(values, f"no axis '{axis}'; {suggest(axis, axes)}")
        known = axes[axis]
        for value in map(_written, _listed(values)):
            if value not in known:
                raise _MatrixError(values, f"'{axis}' has no '{value}'; {suggest(value, known)}")
        rule[axis] = set(map(_written, _listed(values)))
    return itertools.product(*rule.values())


def _listed(node: Node) -> list[Node]:
    return node.value if isinstance(node.value, list) else [node]
