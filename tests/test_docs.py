"""The manual agrees with the program, and its links work."""

import importlib
import re
import runpy

import pytest

from nvgpu_exporter.settings.base import flags
from tests.support.programs import ROOT

DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "benchmarks/README.md", *MANUAL]
SOURCE_SUFFIXES = (".py", ".js", ".json", ".sh", ".txt", ".yaml", ".yml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_parts_are_current(page):
    regenerated = runpy.run_path(str(ROOT / "docs" / "generate.py"))["regenerated"]
    assert regenerated(page.read_text()) == page.read_text(), "run: .venv/bin/python docs/generate.py"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_index_links_every_page():
    assert "(docs/README.md)" in (ROOT / "README.md").read_text()
    index = (DOCS / "README.md").read_text()
    assert [page.name for page in MANUAL if f"({page.relative_to(DOCS)})" not in index] == ["README.md"]


def test_each_page_that_a_program_or_a_deployment_names_exists():
    folders = ("nvgpu_exporter", "deploy", "grafana", "benchmarks")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in SOURCE_SUFFIXES]
    named = {name for file in files for name in re.findall(r"docs/([\w/-]+\.md)", file.read_text())}
    assert "alerts.md" in named
    assert [name for name in named if not (DOCS / name).exists()] == []


def flags_of(command):
    settings = getattr(importlib.import_module(f"nvgpu_exporter.commands.{command}"), f"{command.title()}Settings")
    return {spelling for _, _, flag in flags(settings) for spelling in (flag.name, *flag.aliases)}


def test_each_example_uses_only_flags_that_its_command_has():
    commands = "snapshot|check|top|report|events|clear|reset|measure|record|notify"
    example = re.compile(
        rf"(?:^\s*(?:\$ |sudo )?|`)(?:nvgpu-exporter|\./run) (?:({commands})\b|(?=--))([^`#\n]*)", re.M
    )
    used = [
        (page.name, command or "serve", flag)
        for page in PAGES
        for command, arguments in example.findall(page.read_text().replace("\\\n", " "))
        for flag in re.findall(r"(?<= )--[\w.-]+", f" {arguments}")
    ]
    assert ("bills.md", "report", "--teams") in used
    assert [(page, command, flag) for page, command, flag in used if flag not in flags_of(command)] == []


def test_each_metric_that_a_page_names_is_in_the_reference():
    known = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "reference" / "metrics.md").read_text()))
    named = {name for page in PAGES for name in re.findall(r"(?<![\w:])nvidia_gpu_(\w+)", page.read_text())}
    assert named - known == {"exporter", "prometheus_exporter"}  # two other projects


def test_each_roll_up_that_a_page_names_is_recorded():
    recorded = set(re.findall(r"record: (\S+)", (ROOT / "deploy" / "prometheus" / "records.yml").read_text()))
    named = {name for page in PAGES for name in re.findall(r"\w+:nvidia_gpu_\w+:\w+", page.read_text())}
    assert named and named <= recorded
