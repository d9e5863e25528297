"""A study as it was written, into a tree in which every deployment and workload stands alone."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from inferdyno.readers.convert import Problem
from inferdyno.readers.tree import MAX_DEPTH, Node, read_yaml, tree_of
from inferdyno.spec import Study
from inferdyno.study.inherit import (
    apply_extends,
    entries_of,
    hand_down_keys,
    hand_down_target,
    named_entries,
    parent_of,
    with_deployments,
)
from inferdyno.study.matrix import MAX_DEPLOYMENTS, expand_matrices

_MOST_PARTS = 2000
_MOST_VALUES = 250_000


def study_tree(study: str | Path | Study) -> Node:
    """A file that gives no name has its own."""
    if isinstance(study, Study):
        return tree_of(study)
    root = read_yaml(Path(study))
    if isinstance(root.value, dict) and "name" not in named_entries(root):
        root.value["name"] = Node(Path(study).stem)
    return root


def unfold(root: Node, problems: list[Problem]) -> Node:
    """A study that would be too large is named in `problems`, and comes back empty."""
    workloads = entries_of(named_entries(root).get("workloads", Node(None)))
    if len(_deployments_in(root)) > MAX_DEPLOYMENTS:
        problem = Problem(("deployments",), f"more than the limit of {MAX_DEPLOYMENTS:,}")
    elif sum(map(_count_parts, workloads.values())) > _MOST_PARTS:
        cause = f"more than the limit of {_MOST_PARTS:,}, counting groups and parts of a mix"
        problem = Problem(("workloads",), cause)
    else:
        unfolded = hand_down_target(hand_down_keys(_multiplied(root, problems)))
        if not _is_larger(unfolded, _MOST_VALUES):
            return unfolded
        problem = Problem((), f"more than {_MOST_VALUES:,} values, with all that is inherited")
    problems.append(replace(problem, line=root.line_of(problem.keys)))
    return Node({}, root.line)


def _count_parts(workload: Node) -> int:
    """At the most, since each group may inherit the mix."""
    own = named_entries(workload)
    groups, mix = (_children(own.get(key, Node(None))) for key in ("groups", "mix"))
    return (sum(map(_count_parts, groups)) or 1) * (len(mix) or 1)


def _is_larger(root: Node, most: int) -> bool:
    nodes = [root]
    for node in nodes:
        nodes += _children(node)
        if len(nodes) > most:
            return True
    return False


def _children(node: Node) -> Collection[Node]:
    return node.value if isinstance(node.value, list) else entries_of(node).values()


def _multiplied(root: Node, problems: list[Problem], rounds: int = MAX_DEPTH) -> Node:
    """One that extends what a matrix makes waits a round, in which the study has no matrix."""
    written = _deployments_in(root)
    late = {name: node for name, node in written.items() if _lacks_an_ancestor(node, written)}
    if late and rounds:
        early = {name: node for name, node in written.items() if name not in late}
        made = _multiplied(with_deployments(root, early), problems)
        if _deployments_in(made).keys() - written.keys():
            for name in late.keys() & _deployments_in(made).keys():
                problems.append(Problem(("deployments", name), "a matrix makes one of this name"))
            return _multiplied(
                with_deployments(made, _deployments_in(made) | late), problems, rounds - 1
            )
    return expand_matrices(apply_extends(root, problems), problems)


def _deployments_in(root: Node) -> dict[str, Node]:
    return entries_of(named_entries(root).get("deployments", Node(None)))


def _lacks_an_ancestor(node: Node, written: dict[str, Node]) -> bool:
    for _ in range(MAX_DEPTH + 2):
        if (parent := parent_of(node)) not in written:
            return parent is not None
        node = written[parent]
    return False
