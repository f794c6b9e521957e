"""Lays out tables: in full for a pipe, and fitted to the width of a terminal.

rich's own `Table` measures and wraps every cell, which is far too slow for a fleet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from ..runtime.logs import printable

Line = list[tuple[str, str]]
"""Pieces of text, each with its rich style."""

_GAP = 2
_LAST_WIDTH_BY_BAR_WIDTH = {10: 36, 5: 28, 0: 16}
"""Bars shrink, and then go, to leave the last column at least this wide."""
_MOST_BLANK_COLUMNS_USED = 2


class Screen(NamedTuple):
    """What the text is laid out for: a terminal of some width, or a pipe."""

    width: int | None = None
    """None for a pipe, which gets no bars, colours or headings, and is never wrapped."""
    unicode: bool = True


class Cell(NamedTuple):
    """One piece of text in a table, with its rich style. A terminal also draws `bar_ratio` as a bar."""

    text: str = ""
    style: str = ""
    bar_ratio: float | None = None


class Column(NamedTuple):
    """A column's title and alignment."""

    title: str
    short_title: str = ""
    """For a terminal."""
    right: bool = False
    follows: bool = False
    """When a wide table is split, this column stays beside the one before it."""


class Row(NamedTuple):
    """One cell for each column, and the lines that go above and below them."""

    cells: Sequence[Cell]
    brief: bool = False
    """On a terminal its last cell is cut short. Otherwise it wraps, and takes over blank columns just before it."""
    heading: Cell | None = None
    """A line of its own, above the row."""
    below: Sequence[Line] = ()
    """Lines that are laid out already, to go under the row."""


class _Place(NamedTuple):
    cell: Cell
    right: bool
    width: int
    bar_width: int


def paragraph(cell: Cell, screen: Screen) -> list[Line]:
    """Text that wraps at the width of the screen."""
    return [[(text, cell.style)] for text in _wrap(printable(cell.text), screen.width)]


def table(columns: Sequence[Column], rows: Sequence[Row], screen: Screen) -> list[Line]:
    """The lines of a table. A column with no text is left out.

    Columns that do not fit the screen go on below, in a further band that repeats the first column.
    """
    titles = [Cell((screen.width and column.short_title) or column.title, "bold") for column in columns]
    grid = [titles, *([cell if cell.text.isprintable() else _safe(cell) for cell in row.cells] for row in rows)]
    by_column = list(zip(*grid, strict=True))
    used = [index for index, cells in enumerate(by_column) if any(cell.text for cell in cells[1:])]
    widths = {index: max(map(_width, {cell.text for cell in by_column[index]})) for index in used}
    lines: list[Line] = []
    if screen.width is None:
        padded = [_padded(by_column[index], widths[index], columns[index].right) for index in used]
        for texts, row in zip(zip(*padded, strict=True), [Row(titles), *rows], strict=False):  # no column, no line
            lines.append([("  ".join(texts).rstrip(), "")])
            lines += row.below
        return lines

    barred = {index for index in used if any(cell.bar_ratio is not None for cell in by_column[index])}
    natural = dict(widths)
    bar_width, bands = _fit(columns, widths, barred, screen.width)
    is_narrowed = widths != natural and len(bands) == 1

    for band in bands:
        if lines:
            lines.append([])
        bars = {index: bar_width if index in barred else 0 for index in band}
        for cells, row in zip(grid, [Row(titles), *rows], strict=True):
            if row.heading:
                lines += paragraph(row.heading, screen)
            if any(cells[index].text for index in (band if band is bands[0] else band[1:])):
                places = [_Place(cells[at], columns[at].right, widths[at], bars[at]) for at in band]
                lines += _row(_widened(places) if is_narrowed and not row.brief else places, row.brief, screen)
            if band is bands[0]:
                lines += row.below
    return lines


def plain_text(lines: Sequence[Line]) -> str:
    """The lines without their styles, each ended by a newline."""
    return "".join("".join([text for text, _ in line]) + "\n" for line in lines)


def indented(lay_out: Callable[[Screen], list[Line]], screen: Screen) -> list[Line]:
    narrower = screen._replace(width=screen.width and max(screen.width - _GAP, 1))
    return [[(" " * _GAP, ""), *line] if line else line for line in lay_out(narrower)]


def _safe(cell: Cell) -> Cell:
    return cell._replace(text=printable(cell.text))


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _padded(cells: Sequence[Cell], width: int, right: bool) -> list[str]:
    pad = str.rjust if right else str.ljust
    return [pad(text, width if text.isascii() else width + len(text) - cell_len(text)) for text, _, _ in cells]


def _fit(columns: Sequence[Column], widths: dict[int, int], barred: set[int], room: int) -> tuple[int, list[list[int]]]:
    """The width of a bar, and the columns of each band. Narrows `widths` where text has to wrap."""
    order = list(widths)
    if not order:
        return 0, [order]
    first, last = order[0], order[-1]
    fixed = sum(widths[index] + _GAP for index in order[:-1])
    for bar_width, last_width in _LAST_WIDTH_BY_BAR_WIDTH.items():
        left = room - fixed - len(barred) * (bar_width and bar_width + 1)
        if left >= min(widths[last], last_width):
            widths[last] = min(widths[last], left)
            return bar_width, [order]

    for index in order:
        widths[index] = min(widths[index], max((room - _GAP) // 2, 2))
    groups: list[list[int]] = []
    for index in order[1:]:
        if groups and columns[index].follows:
            groups[-1].append(index)
        else:
            groups.append([index])
    bands = [[first]]
    for group in groups:
        if len(bands[-1]) > 1 and sum(widths[index] + _GAP for index in bands[-1] + group) - _GAP > room:
            bands.append([first])
        bands[-1] += group
    return 0, bands


def _widened(places: list[_Place]) -> list[_Place]:
    *before, last = places
    for _ in range(_MOST_BLANK_COLUMNS_USED):
        if before and not (before[-1].cell.text or before[-1].bar_width or last.right):
            last = last._replace(width=last.width + _GAP + before.pop().width)
    return [*before, last]


def _row(places: list[_Place], brief: bool, screen: Screen) -> Iterator[Line]:
    line: Line = []
    rest: dict[int, list[str]] = {}
    for index, (cell, right, width, bar_width) in enumerate(places):
        text = cell.text
        if _width(text) > width and brief and index == len(places) - 1:
            text = set_cell_size(text, width - 1) + ("…" if screen.unicode else "~")
        elif _width(text) > width:
            text, *rest[index] = _wrap(text, width)
        if bar_width:
            line += _bar(cell, bar_width, screen.unicode)
        padding = " " * (width - _width(text))
        line.append((f"{padding}{text}  " if right else f"{text}{padding}  ", cell.style))
    while line and not line[-1][0].strip():
        line.pop()
    yield [*line[:-1], *((text.rstrip(), style) for text, style in line[-1:])]
    for depth in range(max(map(len, rest.values()), default=0)):
        texts = {index: more[depth] for index, more in rest.items() if depth < len(more)}
        below = [place._replace(cell=Cell(texts.get(at, ""), place.cell.style)) for at, place in enumerate(places)]
        yield from _row(below, False, screen)


def _bar(cell: Cell, width: int, unicode: bool) -> Line:
    if cell.bar_ratio is None:
        return [(" " * (width + 1), "")]
    full = max(round(min(cell.bar_ratio, 1.0) * width), int(cell.bar_ratio >= 0.01))
    solid, empty = "■·" if unicode else "#."
    return [(solid * full, cell.style or "cyan"), (empty * (width - full) + " ", "bright_black")]


def _wrap(text: str, width: int | None) -> list[str]:
    if width is None or _width(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split():
        if lines and _width(lines[-1]) + 1 + _width(word) <= width:
            lines[-1] += f" {word}"
        else:  # after `namespace/` if that leaves a pod's name in one piece
            head, slash, tail = word.partition("/")
            halves = [head + slash, tail]
            lines += halves if max(map(_width, halves)) <= width < _width(word) else chop_cells(word, width)
    return lines or [""]
