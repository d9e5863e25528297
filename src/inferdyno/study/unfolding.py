"""A study as it was written, into a tree in which every deployment and workload stands alone."""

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
from inferdyno.study.matrix import expand_matrices


def study_tree(study: str | Path | Study) -> Node:
    """A file that gives no name has its own."""
    if isinstance(study, Study):
        return tree_of(study)
    root = read_yaml(Path(study))
    if isinstance(root.value, dict) and "name" not in named_entries(root):
        root.value["name"] = Node(Path(study).stem)
    return root


def unfold(root: Node, problems: list[Problem]) -> Node:
    return hand_down_target(hand_down_keys(_multiplied(root, problems)))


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
