"""`extends`: a deployment as another, with changes."""

from dataclasses import replace

from inferdyno.errors import suggest
from inferdyno.study.convert import Problem
from inferdyno.study.tree import MAX_DEPTH, Node, key_name

# Their keys are the user's own, so letter case counts.
_VERBATIM = ("env", "headers", "extra_body")


def apply_extends(root: Node, problems: list[Problem]) -> Node:
    """Merged as trees, so that a mistake in an inherited value keeps its own line."""
    if not isinstance(root.value, dict):
        return root
    key = next((key for key in root.value if key_name(key) == "deployments"), None)
    if key is None or not isinstance(root.value[key].value, dict):
        return root
    written: dict[str, Node] = root.value[key].value

    def resolve(name: str, trail: tuple[str, ...]) -> Node:
        node = written[name]
        link = _named(node).get("extends")
        if link is None or link.value is None or link.text is None:
            return node
        if link.text not in written:
            cause = f"no deployment '{link.text}'; {suggest(link.text, written)}"
        elif link.text in trail:
            cause = f"extends in a circle: {' > '.join([*trail, link.text])}"
        elif len(trail) > MAX_DEPTH:
            cause = f"extends more than {MAX_DEPTH} deep"
        else:
            return _merge(resolve(link.text, (*trail, link.text)), node, verbatim=False)
        problems.append(Problem(("deployments", name, "extends"), cause))
        return node

    resolved = {name: resolve(name, (name,)) for name in written}
    return replace(root, value=root.value | {key: replace(root.value[key], value=resolved)})


def _named(node: Node) -> dict[str, Node]:
    return {key_name(k): v for k, v in node.value.items()} if isinstance(node.value, dict) else {}


def _merge(base: Node, changes: Node, verbatim: bool) -> Node:
    if not (isinstance(base.value, dict) and isinstance(changes.value, dict)):
        return changes
    merged = dict(base.value) if verbatim else _named(base)
    for key, child in (changes.value if verbatim else _named(changes)).items():
        inherited = merged.get(key, Node(None))
        merged[key] = _merge(inherited, child, verbatim or key in _VERBATIM)
        if verbatim and child.value is None and inherited.value is not None:
            del merged[key]
    return replace(changes, value=merged)
