"""Rewrites the generated parts of the docs: `.venv/bin/python docs/generate.py`. A test keeps them current.

A page marks such a part with `<!-- generated: MODULE.FUNCTION -->` and `<!-- end -->`. MODULE is a file in
`docs/tables/`. FUNCTION is given `table`, and returns the Markdown to put between the marks.
"""

import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parent
_BLOCK = re.compile(r"(<!-- generated: (\w+)\.(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def regenerated(text):
    def fill(block):
        function = runpy.run_path(str(DOCS / "tables" / f"{block[2]}.py"))[block[3]]
        return block[1] + function(table) + block[4]

    return _BLOCK.sub(fill, text)


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(regenerated(page.read_text()))
