"""A command's options, checked as a study's keys are."""

from typing import Any

from inferdyno.errors import InputError
from inferdyno.readers.convert import Converter
from inferdyno.readers.tree import tree_of

# Of --api-price.
_PARTS = ("input", "output")


def read_options(options: object, kind: Any, name: str | None = None) -> Any:
    """Each key is an option of its own, unless all are parts of the option `name`."""
    converter = Converter()
    converted = converter.convert(tree_of(options), kind)
    for problem in converter.problems:
        option = name or next(str(key) for key in reversed(problem.keys) if key not in _PARTS)
        raise InputError(f"--{option.replace('_', '-')}: {problem.cause}")
    return converted
