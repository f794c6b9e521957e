"""`nvgpu-exporter notify`: sends a test message to each `--notify.url`."""

from __future__ import annotations

from collections.abc import Sequence

from ..publish.chat import Chat
from ..publish.notices import trial_message
from ..runtime.errors import UserError
from ..settings.base import load
from ..settings.help import Usage
from ..settings.publish import NoticeSettings
from ..settings.reading import ReadingSettings
from . import print_error

_USAGE = Usage(
    "nvgpu-exporter notify",
    "Sends a test message to each chat. Exits with 1 if one of them did not take it.",
    examples={"--notify.url https://chat.example/hooks/TOKEN": "Try a webhook before you give it to the exporter"},
    groups={"Where": "--notify.url --node-name"},
)


class NotifySettings(NoticeSettings, ReadingSettings):
    """The settings of `notify`."""


def main(arguments: Sequence[str]) -> int:
    settings = load(NotifySettings, arguments, _USAGE)
    if not settings.notify_url:
        raise UserError("give the chat's URL in --notify.url, or in the variable NVGPU_NOTIFY_URL")
    status = 0
    for number, chat in enumerate([Chat(url.get_secret_value()) for url in settings.notify_url], 1):
        try:
            chat.send(trial_message(settings.node_name))
            print(f"URL {number}: the message was sent.")
        except UserError as error:
            print_error(f"URL {number}: {error}")
            status = 1
    return status
