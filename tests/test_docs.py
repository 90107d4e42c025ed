import re
from importlib import import_module
from pathlib import Path

import pytest
import typer

from fedmrl_cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
REFERENCE = (ROOT / "docs/reference.md").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere_and_each_command_line_has_real_options(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for name, rest in re.findall(
        r"(?:^|`|\$ )fedmrl ([a-z][a-z-]+)\b([^`#\n]*)", text.replace("\\\n", ""), re.MULTILINE
    ):
        known = {option for parameter in COMMANDS[name].params for option in parameter.opts + parameter.secondary_opts}
        assert set(re.findall(r" (--[a-z\d-]+)", rest)) <= known, f"{name}{rest}"


def test_the_reference_has_every_command_and_only_real_python_names():
    assert [name for name in COMMANDS if not re.search(rf"`{name}[ `]", REFERENCE)] == []
    rows = re.findall(r"^\| `([\w.]+)` \| (`.*`) \| \[", REFERENCE.partition("## Python")[2], re.MULTILINE)
    assert len(rows) == 7
    for package, names in rows:
        assert all(hasattr(import_module(package), name) for name in re.findall(r"\w+", names)), package
