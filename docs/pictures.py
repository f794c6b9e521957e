"""Retakes the pictures in docs/images from the demo: .venv/bin/python -m docs.pictures

It needs Chromium, pngquant, util-linux's `script`, and for the same look the fonts Inter and DejaVu Sans Mono.
"""

import io
import shlex
import subprocess
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.support.browser import chromium, new_page
from tests.support.exporter import COMMAND, Exporter, environment

IMAGES = Path(__file__).parent / "images"
NODE = ["--node-name=gpu-node-01", "--read-timeout=30s"]
SPARKLINE_SECONDS = 60
WIDTH, MARGIN = 1400, 12
COLUMNS = 124
# Black, red, green, yellow, blue, magenta, cyan and white.
COLOURS = [(130, 137, 151), (255, 125, 132), (72, 211, 156), (245, 185, 74),
           (98, 160, 255), (200, 149, 255), (63, 202, 219), (232, 237, 244)]  # fmt: skip
THEME = TerminalTheme((21, 27, 37), COLOURS[-1], COLOURS)
TERMINAL = (
    '<body style="background: {background}"><pre style="display: inline-block; padding: 20px; color: {foreground};'
    ' font: 14px/1.35 DejaVu Sans Mono">{code}</pre>'
)


def save(png, name):
    """With 256 colours, a picture is about a third of the size."""
    small = subprocess.run(["pngquant", "--nofs", "--strip", "-"], input=png, capture_output=True, check=True).stdout
    (IMAGES / f"{name}.png").write_bytes(small)


def status_page(browser):
    options = {"viewport": {"width": WIDTH, "height": 800}, "device_scale_factor": 1.25, "color_scheme": "dark"}
    with Exporter("--demo", "--demo.fault=overheat:7", *NODE) as exporter, new_page(browser, **options) as page:
        page.goto(exporter.url)
        time.sleep(SPARKLINE_SECONDS)
        history, events = (page.locator(name).bounding_box()["y"] - MARGIN for name in ("#history", "#events"))
        for name, start, end in (("status-page", 0, history), ("history", history, events)):
            clip = {"x": 0, "y": start, "width": WIDTH, "height": end - start}
            save(page.screenshot(full_page=True, clip=clip), name)


def top(browser):
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    for flags in ("top --demo", "top --demo --demo.fault xid79:3,overheat:7 --sick"):
        variables = environment({"COLUMNS": str(COLUMNS), "TERM": "xterm", "PYTHONIOENCODING": "utf-8"})
        on_a_terminal = ["script", "--quiet", "--command", shlex.join([*COMMAND, *flags.split(), *NODE]), "/dev/null"]
        shown = subprocess.run(on_a_terminal, env=variables, capture_output=True, text=True, check=True).stdout
        console.print(Text.from_ansi(f"$ nvgpu-exporter {flags}\n{shown.rstrip()}"), end="\n\n")
    html = console.export_html(theme=THEME, inline_styles=True, code_format=TERMINAL)
    with new_page(browser, device_scale_factor=1.5) as page:
        page.set_content(html.replace("\n</pre>", "</pre>"))
        save(page.locator("pre").screenshot(), "top")


if __name__ == "__main__":
    with chromium() as browser:
        status_page(browser)
        top(browser)
