#!/usr/bin/env python3
"""`nvgpu-chat-relay ADDRESS` in the image: passes Alertmanager's webhooks on to ALERT_WEBHOOK_URL, fit for a chat.

Slack and Mattermost refuse JSON without `text`, and Discord JSON without `content`. The relay adds both, and keeps
Alertmanager's own keys for receivers that read those. Alertmanager does the grouping and the retries.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from nvgpu_exporter.publish.chat import MAX_CHARACTERS, Chat
from nvgpu_exporter.publish.notices import as_plain_text
from nvgpu_exporter.runtime.errors import UserError

MAX_BODY_BYTES = 4 * 2**20


def lines_of(alert: dict[str, Any]) -> list[str]:
    notes = alert["annotations"]
    summary = notes.get("summary") or alert["labels"]["alertname"]
    if alert["status"] == "resolved":
        return [f"Resolved: {summary}"]
    return [f"{summary} Since {alert['startsAt'][:16].replace('T', ' ')} UTC.", notes.get("description", "")]


def text_of(message: dict[str, Any]) -> str:
    text = "\n".join(as_plain_text(line) for alert in message["alerts"] for line in lines_of(alert) if line)
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}… ({len(message['alerts'])} alerts in all)"


def main(listen_address: str) -> str | None:
    try:
        chat = Chat(os.environ.get("ALERT_WEBHOOK_URL", "").strip())
    except UserError:
        return "ALERT_WEBHOOK_URL must be a URL such as --notify.url takes"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            try:
                size_bytes = min(max(0, int(self.headers.get("Content-Length", 0))), MAX_BODY_BYTES)
                message = json.loads(self.rfile.read(size_bytes))
                text = text_of(message)
            except (ValueError, LookupError, TypeError, AttributeError):
                return self.send_error(400, "This is no webhook of Alertmanager's")
            try:
                chat.send(text, message)
                self.send_response(200)
            except UserError as error:
                print(error, file=sys.stderr)
                self.send_response(502)  # after a 5xx, Alertmanager tries again
            self.end_headers()

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # pid 1 ignores a signal that has no handler
    host, _, port = listen_address.rpartition(":")
    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        print(f"Listening on {listen_address}", file=sys.stderr)
        server.serve_forever()
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
