"""Reads a small table that somebody keeps in a spreadsheet or an editor."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...runtime.errors import UserError
from ...runtime.files import read_saved_text

_MAX_BYTES = 8 * 2**20
_SEPARATORS = "\t;,|"
_UNIT = re.compile(r" ?[(\[](.{0,40})[)\]]$")  # as in `Price (USD/h)`


class SheetRow(NamedTuple):
    """The cells of one line by their column's name, and where the line is."""

    place: str
    cells: dict[str, str]
    unit: str
    """What the value's title has in brackets, such as `USD/h`."""
    remarks: list[str]
    """Its cells in the other columns. The first row also has the lines above the header."""


def read_sheet(path: Path, keys: dict[str, str], value: str, others: Iterable[str] = ()) -> list[SheetRow]:
    """The rows below the header, which is the first line that names the column `value` and a key column.

    `keys` gives the name to use for each accepted title of a key column. `others` are optional columns.
    Raises UserError.
    """
    text = read_saved_text(path, _MAX_BYTES)
    titles = keys | {title: title for title in (value, *others)}
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from None
        for at, (_, header) in enumerate(lines):
            written = [_UNIT.sub("", title.lower().lstrip("# ")) for title in header]
            # Beside a column `model`, a column `gpu` is something else.
            names = [
                name if (name := titles.get(title, "")) == title or name not in written else "" for title in written
            ]
            if value in names and set(names) & set(keys.values()):
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise UserError(f"{path}, line {lines[at][0]}: two columns can be the {twice[0]}; rename one")
                rows = (line for line in lines[at + 1 :] if _is_data(line[1], header))
                unit = "".join(_UNIT.findall(header[names.index(value)]))
                found = [_row(f"{path}, line {number}", names, cells, unit) for number, cells in rows]
                if found:
                    found[0].remarks.extend(cell for _, cells in lines[:at] for cell in cells)
                return found
    choices = " or ".join(f"'{name},{value}'" for name in dict.fromkeys(keys.values()))
    raise UserError(f"{path} has no header line; start it with {choices}, and save it as CSV")


def _is_data(cells: list[str], header: list[str]) -> bool:
    return any(cells) and not cells[0].startswith("#") and cells != header


def _row(place: str, names: list[str], cells: list[str], unit: str) -> SheetRow:
    if any(cells[len(names) :]):
        raise UserError(f"{place}: it has more cells than the header; put quotes around a cell with a separator in it")
    filled = [(name, cell) for name, cell in zip(names, cells, strict=False) if cell]
    remarks = [cell for name, cell in filled if not name]
    return SheetRow(place, {name: cell for name, cell in filled if name}, unit, remarks)
