"""The output of `nvidia-smi -q -x`."""

import re
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from .tree import BadReport

_START = re.compile(r"<nvidia_smi_log[\s>]")
_END = "</nvidia_smi_log>"
_PROCESS_NAME = re.compile(r"(?<=<process_name>)(?:[^<]|<(?!/?process_name>))*")
_NOT_MARKUP = re.compile(r"<|&(?!(?:amp|lt|gt|quot|apos|#\d{1,7});)")
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def is_xml(text: str) -> bool:
    return bool(_START.search(text)) or text.lstrip().startswith("<?xml")


def parse_xml(text: str) -> ElementTree.Element:
    """The first report in the text."""
    if "<!ENTITY" in text:
        raise BadReport("declares XML entities, which nvidia-smi never writes")
    start = _START.search(text)
    if not start:
        raise BadReport("is XML without <nvidia_smi_log>: it is cut short, or not from nvidia-smi")
    end = text.find(_END, start.end())
    if end < 0:
        raise BadReport(f"is cut short: it ends before {_END}")
    # The parser never sees what comes before the root, so there is no DTD for it to fetch or expand.
    body = _FORBIDDEN.sub("", text[start.start() : end + len(_END)])
    try:
        return ElementTree.fromstring(_PROCESS_NAME.sub(_escape, body))
    except ElementTree.ParseError as error:
        line = text.count("\n", 0, start.start()) + error.position[0]
        raise BadReport(f"has broken XML on line {line}: {ErrorString(error.code)}") from None


def _escape(command_line: re.Match[str]) -> str:
    """A command line can hold `&` and `<` that nothing has escaped."""
    return _NOT_MARKUP.sub(lambda character: f"&#{ord(character[0])};", command_line[0])
