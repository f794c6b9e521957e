"""Files as people save them read like clean ones. Broken ones are refused, and never read in part."""

import codecs
import json
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.sim.capture.report import MAX_BYTES, load_capture, parse_capture
from nvgpu_exporter.sim.capture.tree import BadReport
from tests.support.programs import ROOT

XML, TEXT = ((ROOT / "tests" / "fixtures" / f"two-gpus.{form}").read_text() for form in ("xml", "txt"))
both_forms = pytest.mark.parametrize("text", [XML, TEXT], ids=["xml", "txt"])

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "powershell": lambda text: f"PS C:\\> nvidia-smi -q\n{text}PS C:\\> ".replace("\n", "\r\n").encode("utf-16"),
    "prompts": lambda text: f"ada@node:~$ nvidia-smi -q\n{text}ada@node:~$ free\n    Fan Speed : 1 %\n".encode(),
    "trimmed": lambda text: text.strip().encode(),
    "fenced": lambda text: f"It shows <this> & more:\n```\n{text.strip()}\n```\nAny ideas?".encode(),
    "indented": lambda text: textwrap.indent(text, "    ").encode(),
    "tabs": lambda text: text.replace("\n    ", "\n\t").encode(),
    "no-break spaces": lambda text: text.replace("    ", "\xa0" * 4).encode(),
    "under a bug report's form": lambda text: f"Driver version: 535.54\nCUDA version: 11.8\n{text}".encode(),
    "again without its head": lambda text: (text + text[text.index("00000000:17:00.0") - 4 :]).encode(),
    "looped": lambda text: (text + text.replace("66 C", "67 C")[:3000]).encode(),
}


@both_forms
@pytest.mark.parametrize("way", SAVED_AS)
def test_how_it_was_saved_changes_nothing(text, way, tmp_path):
    path = tmp_path / "capture"
    path.write_bytes(SAVED_AS[way](text))
    assert load_capture(path).machine == parse_capture(XML)


@pytest.mark.parametrize("end", ["", "\n", "\n```\n", "\nada@node:~$ "])
def test_an_excerpt_needs_no_closing_empty_line_if_its_last_value_is_whole(end):
    machine = parse_capture(f"Attached GPUs : 1\nGPU 0000:01:00.0\n    Clocks\n        SM : 1410 MHz{end}")
    assert machine["gpus"] == [{"pci_bus_id": "00000000:01:00.0", "clocks": {"sm": 1410}}]


def test_a_code_fence_ends_an_excerpt_of_one_gpu_of_several(caplog):
    excerpt = "Attached GPUs : 8\nGPU 0000:01:00.0\n  ECC Errors\n    Volatile\n      DRAM Correctable : 12"
    (gpu,) = parse_capture(f"```\n{excerpt}\n```\n")["gpus"]
    assert gpu["ecc_errors"] == {"corrected.volatile": 12}
    assert "only 1 of its machine's 8 GPUs" in caplog.text


@pytest.mark.parametrize("blank", ["<redacted>", "xxxxxxxx:xx:xx.x", "00000000:00:00.0"])
def test_gpus_with_blanked_addresses_are_read_and_a_heading_below_the_report_is_no_gpu(blank):
    text = re.sub(r"0{8}:\w\w:00\.0", blank, TEXT) + "GPU topology\n    Fan Speed : 1 %\n\n"
    assert [gpu["temperature"] for gpu in parse_capture(text)["gpus"]] == [66, 38]


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(30))
REFUSED = {
    "empty": ("", "is empty"),
    "blank": (" \n\n", "is empty"),
    "oversized": (" " * (MAX_BYTES + 1), "larger than the limit of 8 MiB"),
    "too many lines": ("a\n" * 200_001, "limit of 200,000 lines"),
    "cut xml": (XML[:5000], "cut short"),
    "cut text": (TEXT[:5000], "cut short: GPU 00000000:17:00.0"),
    "cut text, then a prompt": (TEXT[:5000] + "\n\n$ ", "cut short"),
    "cut between GPUs": (TEXT[: TEXT.index("\nGPU 00000000:65")], "lists 1 of 2 GPUs"),
    "cut sections": ("GPU 0000:01:00.0\n    Clocks\n        SM : 1", "only some sections"),
    "cut before a section's fields": ("GPU 0000:01:00.0\n    Clocks\n```", "only some sections"),
    "lines left out": ("GPU 0000:01:00.0\n    Clocks\n        SM : 1 MHz\n...\n        Video : 2 MHz\n", "has a gap"),
    "cut list of processes": (
        "GPU 0000:01:00.0\n  Processes\n    Process ID : 7\n      Used GPU Memory : 1 MiB\n",
        "in a list of processes",
    ),
    "entity bomb": (f"<!DOCTYPE x [{LAUGHS}]><nvidia_smi_log>&e30;</nvidia_smi_log>", "entities"),
    "external entity": (XML.replace('.dtd">', '.dtd" [<!ENTITY x SYSTEM "secret.txt">]>'), "entities"),
    "undeclared entity": (XML.replace("13.0", "&x;"), "line 6: undefined entity"),
    "broken": (XML.replace("</cuda_version>", "</cuda>"), "line 6: mismatched tag"),
    "other xml": ('<?xml version="1.0"?><html/>', "not from nvidia-smi"),
    "csv": ("name, temperature.gpu\nTesla T4, 40\n", "not the output of nvidia-smi -q"),
    "no driver": ("Failed to initialize NVML: Driver/library version mismatch\n", "version mismatch"),
    "flattened": ("\n".join(line.strip() for line in TEXT.split("\n")), "lost its indentation"),
    "too many GPUs": (f"<nvidia_smi_log>{'<gpu/>' * 65}</nvidia_smi_log>", "limit of 64 GPUs"),
    "deep": (f"<nvidia_smi_log>{'<a>' * 100_000}{'</a>' * 100_000}</nvidia_smi_log>", "lists no GPU"),
    "unclosed names": (f"<nvidia_smi_log>{'<process_name>' * 50_000}</nvidia_smi_log>", "broken XML"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_in_one_line_that_names_it_and_the_cause(case, tmp_path):
    text, cause = REFUSED[case]
    path = tmp_path / "capture"
    path.write_text(text)
    with pytest.raises(UserError, match=cause) as refusal:
        load_capture(path)
    assert str(path) in str(refusal.value)
    assert "\n" not in str(refusal.value)


@both_forms
def test_no_cut_loses_a_value_silently(text, caplog):
    whole = parse_capture(text)
    line_ends = [index + 1 for index, character in enumerate(text) if character == "\n"]
    second_gpu = text.index("00000000:65:00.0")
    for length in {*line_ends, *range(second_gpu - 200, second_gpu + 60), *range(len(text) - 300, len(text))}:
        caplog.clear()
        try:
            machine = parse_capture(text[:length])
        except BadReport:
            continue
        if machine != whole:  # cut just after a GPU, it is what `nvidia-smi -q -i 0` prints
            assert machine["gpus"] == whole["gpus"][:1], length
            assert text[:length].endswith("\n\n")
            assert "only 1 of" in caplog.text


@st.composite
def damaged(draw):
    lines = draw(st.sampled_from([XML, TEXT])).split("\n")
    junk = st.text() | st.sampled_from(["9" * 5000, "-1", "1e999 W", "nan %", "\u0663", "<gpu>", "&#0;", "[", *lines])
    for _ in range(draw(st.integers(1, 6))):
        row = draw(st.integers(0, len(lines) - 1))
        start, end = sorted(draw(st.integers(0, len(lines[row]))) for _ in range(2))
        lines[row] = lines[row][:start] + draw(junk) + lines[row][end:]
    return "\n".join(lines)


@given(damaged() | st.text())
def test_any_text_gives_a_refusal_or_plain_data(text):
    try:
        machine = parse_capture(text)
    except BadReport:
        return
    assert machine["gpus"]
    assert json.loads(json.dumps(machine, allow_nan=False)) == machine
