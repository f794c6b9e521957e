"""Lookups in the element tree into which both the XML and the text form of a report are parsed."""

from xml.etree.ElementTree import Element


class BadReport(Exception):
    """The error for a report that cannot be read. Its message continues a sentence that begins with the file's name."""


def find_all(section: Element, paths: str) -> list[Element]:
    """A space separates paths, and `|` the names that one step has had: `a|b/c d` finds `a/c`, `b/c` and `d`."""
    fields = []
    for path in paths.split():
        found = [section]
        for step in path.split("/"):
            found = [child for parent in found for name in step.split("|") for child in parent.findall(name)]
        fields += found
    return fields


def text_of(field: Element) -> str:
    return (field.text or "").strip()
