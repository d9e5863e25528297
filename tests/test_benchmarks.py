"""The benchmarks are too slow to run here, but a rename must not break them unseen."""

import ast
from importlib import import_module

import pytest
from support import TESTS

FOLDER = TESTS.parent / "benchmarks"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.name)
def test_what_it_imports_of_the_project_exists(script):
    wanted = [
        (node.module, each.name)
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("inferdyno")
        for each in node.names
    ]
    assert [pair for pair in wanted if not hasattr(import_module(pair[0]), pair[1])] == []
