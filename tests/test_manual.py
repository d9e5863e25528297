"""The docs, as far as they can be checked quickly. `make test-manual` runs their commands."""

import inspect
import json
import os
import re
import shlex
from typing import get_type_hints

import jsonschema_rs
import pytest
import typer
import yaml
from manual_pages import COMMANDS, PAGES, ROOT, blocks
from support import cli

import inferdyno
from inferdyno.cli.app import app


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_that_is_shown_parses(line):
    _, name, *arguments = shlex.split(line.partition(" > ")[0])
    command = typer.main.get_command(app).commands[name]
    assert command.make_context(name, arguments).params is not None


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
            assert not anchor or anchor in anchors, f"{page.name}: {link}"


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/study.schema.json").read_text())
    assert published == json.loads(cli("schema").stdout), "run: inferdyno schema > that file"


def test_the_schema_takes_every_study_that_is_shown_and_no_typo():
    schema = jsonschema_rs.validator_for(inferdyno.study_schema())
    texts = [path.read_text() for path in ROOT.glob("examples/*.yaml")]
    texts += [path.read_text() for path in ROOT.glob("src/inferdyno/study/suites/*.yaml")]
    texts += [each for each in blocks("yaml") if re.search("^deployments:|^tune:", each, re.M)]
    for text in texts:
        schema.validate(yaml.safe_load(text))
    assert not schema.is_valid({"deployments": {"a": {"settings": {"max_sequence": 4}}}})
    assert not schema.is_valid({"slo": {"ttft_p95": 2}})


def test_the_shell_completes_a_command():
    asked = {
        "_INFERDYNO_COMPLETE": "complete_bash",
        "COMP_WORDS": "inferdyno pl",
        "COMP_CWORD": "1",
    }
    assert cli(env=os.environ | asked).stdout.split() == ["plan"]


def test_every_public_function_shows_its_types():
    functions = filter(inspect.isfunction, (getattr(inferdyno, name) for name in inferdyno.__all__))
    assert all("return" in get_type_hints(each) for each in functions)
