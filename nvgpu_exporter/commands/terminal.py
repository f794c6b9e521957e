"""Puts lines on standard output: once, or again and again on a screen of their own."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style

from ..runtime.threads import start_or_run
from .table import Line, Screen, plain_text

Frame = Callable[[Screen], list[Line]]
"""One reading, which can be laid out for any screen."""
_Keys = Callable[[], list[str]]
"""Waits a tick at most, and gives the keys that were pressed."""

_TICK_SECONDS = 0.1
_KEY = re.compile(r"\x1b[\[O][0-9]*[A-Z~]|.", re.DOTALL)
_LINES = {"j": 1, "\x1b[B": 1, "\x1bOB": 1, "k": -1, "\x1b[A": -1, "\x1bOA": -1, "G": sys.maxsize, "g": -sys.maxsize}
_PAGES = {" ": 1, "\x1b[6~": 1, "b": -1, "\x1b[5~": -1}


class Output:
    """Standard output, whether it is a terminal or a pipe."""

    def __init__(self) -> None:
        self._console = Console()

    @property
    def can_redraw(self) -> bool:
        return sys.stdout.isatty() and not self._console.is_dumb_terminal

    @property
    def _screen(self) -> Screen:
        console = self._console
        return Screen(console.width if sys.stdout.isatty() else None, console.encoding.startswith("utf"))

    def _segments(self, lines: list[Line]) -> Segments:
        segments: list[Segment] = []
        for line in lines:
            plain = self._console.no_color
            segments += (Segment(text, None if plain or not style else Style.parse(style)) for text, style in line)
            segments.append(Segment.line())
        return Segments(segments)

    def show(self, frame: Frame) -> None:
        lines = frame(self._screen)
        if self._console.color_system:
            self._console.print(self._segments(lines), crop=False)
        else:
            sys.stdout.write(plain_text(lines))

    def _enter_full_screen(self, stack: contextlib.ExitStack, suspended: threading.Event) -> tuple[_Keys, Live]:
        stack.callback(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, lambda *_: suspended.set()))
        keys = stack.enter_context(_keyboard())
        return keys, stack.enter_context(Live(console=self._console, screen=True, auto_refresh=False))

    def watch(self, frame: Frame, read: Callable[[], Frame], interval_seconds: float) -> None:
        """Until `q`. Each frame overwrites the last in one write, so nothing flickers; keys work during a read."""
        top, read_at, reading = 0, time.time(), None
        due_seconds = time.monotonic() + interval_seconds
        laid_out = drawn = None
        suspended = threading.Event()
        with contextlib.ExitStack() as taken:
            keys, live = self._enter_full_screen(taken, suspended)
            while True:
                if suspended.is_set():  # Ctrl-Z: the shell gets the terminal as it left it
                    taken.close()
                    suspended.clear()
                    signal.raise_signal(signal.SIGTSTP)
                    (keys, live), drawn = self._enter_full_screen(taken, suspended), None
                if reading is None and time.monotonic() >= due_seconds:
                    reading, due_seconds = start_or_run(read), time.monotonic() + interval_seconds
                if reading and reading.done():
                    frame, read_at, reading = reading.result(), time.time(), None
                screen, height = self._screen, max(self._console.height - 1, 1)
                if laid_out != (frame, screen):
                    laid_out, lines = (frame, screen), frame(screen)
                top = max(min(top, len(lines) - height), 0)
                if drawn != (laid_out, top, height):
                    drawn, shown = (laid_out, top, height), lines[top : top + height]
                    status = _status(read_at, top, len(shown), len(lines))
                    live.update(self._segments([*shown, *[[]] * (height - len(shown)), status]), refresh=True)
                for key in keys():
                    if key == "q":
                        return
                    top = max(top + _LINES.get(key, 0) + _PAGES.get(key, 0) * height, 0)


def _status(read_at_seconds: float, top: int, shown: int, count: int) -> Line:
    place = f"lines {top + 1}-{top + shown} of {count} (arrows, space, b)  " if shown < count else ""
    return [(f"{time.strftime('%H:%M:%S', time.localtime(read_at_seconds))}  {place}q quits", "bright_black")]


@contextlib.contextmanager
def _keyboard() -> Iterator[_Keys]:
    inputs = [sys.stdin.fileno()] if sys.stdin and sys.stdin.isatty() else []

    def keys() -> list[str]:
        ready, _, _ = select.select(inputs, [], [], _TICK_SECONDS)
        typed = (os.read(ready[0], 256) or b"q") if ready else b""  # no more input: the terminal is gone
        return _KEY.findall(typed.decode(errors="ignore"))

    with contextlib.ExitStack() as stack:
        for descriptor in inputs:
            stack.callback(termios.tcsetattr, descriptor, termios.TCSAFLUSH, termios.tcgetattr(descriptor))
            tty.setcbreak(descriptor)
        yield keys
