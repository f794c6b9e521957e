import logging

from nvgpu_exporter.runtime import logs


def record(message, level=logging.WARNING):
    return logging.LogRecord("test", level, "", 0, message, (), None)


def test_a_warning_is_logged_again_only_after_it_has_been_quiet(monkeypatch):
    once, logged = logs.RepeatFilter(), []
    for now in (0, 1, 500, 1000, 1601):
        monkeypatch.setattr(logs.time, "monotonic", lambda now=now: now)
        logged.append(once.filter(record("fan failed")))
    assert logged == [True, False, False, False, True]


def test_outside_text_cannot_forge_a_line_or_move_the_cursor():
    assert logs.printable("a\nERROR b\x1b[2Jé") == "a\\nERROR b\\x1b[2Jé"
