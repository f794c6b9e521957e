from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from nvgpu_exporter.commands.table import Cell, Column, Row, Screen, table


def lay_out(columns, body, *screen):
    return ["".join(text for text, _ in line) for line in table(columns, body, Screen(*screen))]


def test_wide_letters_stay_aligned():
    body = [Row([Cell("训练"), Cell("1")]), Row([Cell("train"), Cell("22")])]
    assert lay_out([Column("A"), Column("B", right=True)], body) == ["A       B", "训练    1", "train  22"]


def test_bars_are_for_terminals_and_fall_back_to_ascii():
    columns, body = [Column("A"), Column("B")], [Row([Cell("x"), Cell("30%", bar_ratio=0.3)])]
    assert lay_out(columns, body)[1] == "x  30%"
    assert lay_out(columns, body, 80)[1] == "x  ■■■······· 30%"
    assert lay_out(columns, body, 80, False)[1] == "x  ###....... 30%"


def test_a_row_goes_on_below_only_if_it_has_more_to_say():
    body = [Row([Cell(name), Cell("x" * 8), Cell(note)]) for name, note in (("first", ""), ("second", "cordoned"))]
    assert lay_out([Column(title) for title in "ABC"], body, 20)[3:] == ["", "A       C", "second  cordoned"]


@given(
    st.lists(st.lists(st.text("xy训 \x1b", max_size=70), min_size=4, max_size=4), min_size=1, max_size=3),
    st.integers(20, 130),
)
def test_any_table_fits_and_loses_no_letter(texts, width):
    body = [
        Row([Cell("n" + row[0].replace("训", "")), *(Cell(text, bar_ratio=0.5) for text in row[1:])]) for row in texts
    ]
    lines = lay_out([Column(title) for title in "ABCD"], body, width)
    assert max(map(cell_len, lines)) <= width
    assert "".join(lines).isprintable()
    assert "".join(lines).count("训") == sum(text.count("训") for row in texts for text in row[1:])


def test_a_table_with_no_text_has_no_lines():
    assert lay_out([Column("A")], [Row([Cell()])]) == lay_out([Column("A")], [Row([Cell()])], 80) == []
