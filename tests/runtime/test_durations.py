import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.runtime.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("3s", 3),
        ("1m30s", 90),
        ("1.5h", 5400),
        ("500ms", 0.5),
        ("1m500ms", 60.5),
        ("200µs", 0.0002),
        ("2", 2),
        ("7d", 604800),
        ("1w1d12h", 734400),
        ("1y", 31536000),
    ],
)
def test_go_and_prometheus_durations_are_read(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "s", "3x", "-1s", "1m30", "nan", "inf", "1e3", "1 s", "9999999h", "1" * 99])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"duration|366 days"):
        parse_duration(text)


@given(st.text("0123456789.nsuµmhdwy+- "))
def test_any_text_gives_sane_seconds_or_a_value_error(text):
    try:
        seconds = parse_duration(text)
    except ValueError:
        return
    assert 0 <= seconds <= 366 * 86400
