"""The docs' examples run, each page from top to bottom in an empty folder, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from locations import ROOT

from jaxrl_offline.cli import console

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def commands(code):
    return (shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?jaxrl-offline (.*)", code, re.MULTILINE))


@pytest.mark.parametrize(
    "page", [x for x in PAGES if re.search("```(python|console)", x.read_text())], ids=lambda x: x.name
)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, title, code in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "console":
            for command in commands(code):
                assert cli(*command).out


def test_commands_too_long_to_run_have_valid_flags(cli, monkeypatch):
    def parse_and_stop(*args, parse=console.parse):
        parse(*args)
        raise SystemExit(0)

    monkeypatch.setattr(console, "parse", parse_and_stop)
    blocks = [code for page in PAGES for language, _, code in BLOCK.findall(page.read_text()) if language == "sh"]
    assert [cli(*command) for code in blocks for command in commands(code)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
