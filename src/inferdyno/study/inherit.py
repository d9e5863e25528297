"""Inheritance: a deployment from the one it `extends`, a part or group from its workload."""

from collections.abc import Callable
from dataclasses import replace

from inferdyno.errors import suggest
from inferdyno.readers.convert import MOST_PROBLEMS, Problem
from inferdyno.readers.tree import MAX_DEPTH, Node, key_name
from inferdyno.spec import Shape

# Their keys are the user's own, so letter case counts.
_VERBATIM = ("env", "headers", "extra_body", "matrix", "patch", "secrets")
_OUTPUT_KEYS = {"output_tokens", "max_output_tokens"}


def apply_extends(root: Node, problems: list[Problem]) -> Node:
    """Merged as trees, so that a mistake in an inherited value keeps its own line."""

    def resolve(written: dict[str, Node], name: str, trail: tuple[str, ...]) -> Node:
        node = written[name]
        if (parent := parent_of(node)) is None or len(problems) >= MOST_PROBLEMS:
            return node
        if parent not in written:
            cause = f"no deployment '{parent}'; {suggest(parent, written)}"
        elif parent in trail:
            cause = f"extends in a circle: {' > '.join([*trail, parent])}"
        elif len(trail) > MAX_DEPTH:
            cause = f"extends more than {MAX_DEPTH} deep"
        else:
            heir = merge(resolve(written, parent, (*trail, parent)), node, verbatim=False)
            return replace(heir, value=named_entries(heir) | {"extends": Node(None)})
        problems.append(Problem(("deployments", name, "extends"), cause))
        return node

    return _rewrite(root, "deployments", lambda written, name: resolve(written, name, (name,)))


def parent_of(deployment: Node) -> str | None:
    link = named_entries(deployment).get("extends", Node(None))
    return None if link.value is None else link.text


def with_deployments(root: Node, deployments: dict[str, Node]) -> Node:
    section = named_entries(root).get("deployments", Node(None))
    kept = {k: v for k, v in root.value.items() if key_name(k) != "deployments"}
    return replace(root, value=kept | {"deployments": replace(section, value=deployments)})


def hand_down_target(root: Node) -> Node:
    """Each deployment that is launched starts from the study's, unless it leaves the cluster."""
    shared = named_entries(root).get("target")

    def with_target(written: dict[str, Node], name: str) -> Node:
        own = named_entries(written[name])
        if (
            not shared
            or own.get("url", Node(None)).value
            or not isinstance(written[name].value, dict | None)
        ):
            return written[name]
        ours = _as_mapping(own.get("target", Node(None)))
        kinds = [
            str(named_entries(each).get("kind", Node("")).value).lower()
            for each in (_as_mapping(shared), ours)
        ]
        leaves = kinds[1] not in ("", kinds[0]) and not {"local", "docker"}.isdisjoint(kinds)
        target = ours if leaves else merge(_as_mapping(shared), ours, verbatim=False)
        return replace(
            written[name], value=own | {"target": replace(target, line=ours.line or shared.line)}
        )

    return _rewrite(root, "deployments", with_target)


def _as_mapping(target: Node) -> Node:
    if isinstance(target.value, dict | list):
        return target
    return replace(target, value={} if target.value is None else {"kind": target})


def hand_down_keys(root: Node) -> Node:
    """Move each workload's keys into its groups and parts, which may then set any of them back."""
    return _rewrite(root, "workloads", lambda written, name: _hand_down(written[name]))


def _rewrite(root: Node, section: str, change: Callable[[dict[str, Node], str], Node]) -> Node:
    """Change each named entry of a top-level section. A malformed one is left to the converter."""
    key = next((key for key in entries_of(root) if key_name(key) == section), None)
    if key is None or not (written := entries_of(root.value[key])):
        return root
    changed = {name: change(written, name) for name in written}
    return replace(root, value=root.value | {key: replace(root.value[key], value=changed)})


def _hand_down(node: Node) -> Node:
    own = named_entries(node)
    kind = next(
        (k for k in ("groups", "mix") if k in own and isinstance(own[k].value, dict | list)), None
    )
    if kind is None:
        return node
    given = {
        k: v for k, v in own.items() if k in Shape.__struct_fields__ and k not in (kind, "weight")
    }

    def heir(child: Node) -> Node:
        if not isinstance(child.value, dict | None):
            return child
        replaced = _OUTPUT_KEYS if named_entries(child).keys() & _OUTPUT_KEYS else set()
        inherited = {k: v for k, v in given.items() if k not in replaced}
        return _hand_down(replace(child, value=inherited | named_entries(child)))

    heirs = own[kind].value
    if isinstance(heirs, list):
        heirs = list(map(heir, heirs))
    else:
        heirs = (
            {name: heir(each) for name, each in heirs.items()}
            if kind == "groups"
            else [heir(own[kind])]
        )
    # The pause between turns is the whole mix's.
    kept = {k: v for k, v in own.items() if k not in given or (k, kind) == ("think_time", "mix")}
    return replace(node, value=kept | {kind: replace(own[kind], value=heirs)}) if heirs else node


def entries_of(node: Node) -> dict[str, Node]:
    return node.value if isinstance(node.value, dict) else {}


def named_entries(node: Node) -> dict[str, Node]:
    return {key_name(k): v for k, v in entries_of(node).items()}


def merge(base: Node, changes: Node, verbatim: bool) -> Node:
    if not (isinstance(base.value, dict) and isinstance(changes.value, dict)):
        return changes
    merged = dict(base.value) if verbatim else named_entries(base)
    for key, child in (changes.value if verbatim else named_entries(changes)).items():
        inherited = merged.get(key, Node(None))
        merged[key] = merge(inherited, child, verbatim or key in _VERBATIM)
        if verbatim and child.value is None and inherited.value is not None:
            del merged[key]
    return replace(changes, value=merged)
