"""YAML as people write it: in order, with no aliases, and with long text as a block."""

import re
from collections.abc import Iterable

import yaml


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # Go's reader, which kubectl uses, takes these for a number or a truth, and Python's does not.
    looks_typed = text.lower() in ("y", "n") or _is_number(text)
    style = "|" if "\n" in text else "'" if looks_typed else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?([\d_.]+([eE][-+]?\d+)?|0[oO][0-7]+)", text))


_Dumper.add_representer(str, _text)


def to_yaml(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
