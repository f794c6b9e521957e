#!/usr/bin/env python3
"""`nvgpu-chat-relay ADDRESS` in the image: passes Alertmanager's webhooks on to ALERT_WEBHOOK_URL, fit for a chat.

Slack and Mattermost refuse JSON without `text`, and Discord JSON without `content`. The relay adds both, and keeps
Alertmanager's own keys for receivers that read those. Alertmanager does the grouping and the retries.
"""

from __future__ import annotations

import html
import json
import os
import re
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from nvgpu_exporter.clients.http import Address, Client, RemoteError
from nvgpu_exporter.runtime.errors import UserError

MAX_BODY_BYTES = 4 * 2**20
MAX_CHARACTERS = 1900  # Discord takes 2,000


def lines_of(alert: dict[str, Any]) -> list[str]:
    notes = alert["annotations"]
    summary = notes.get("summary") or alert["labels"]["alertname"]
    if alert["status"] == "resolved":
        return [f"Resolved: {summary}"]
    return [f"{summary} Since {alert['startsAt'][:16].replace('T', ' ')} UTC.", notes.get("description", "")]


def for_a_chat(message: dict[str, Any]) -> dict[str, Any]:
    text = "\n".join(line for alert in message["alerts"] for line in lines_of(alert) if line)
    # Alerts name users and programs. A space of no width keeps such a name from becoming a mention or a link.
    text = re.sub(r"[@<\]]|:(?=//)", "\\g<0>\u200b", text)
    if len(text) > MAX_CHARACTERS:
        text = f"{text[:MAX_CHARACTERS]}… ({len(message['alerts'])} alerts in all)"
    return message | {"text": html.escape(text, quote=False), "content": text, "allowed_mentions": {"parse": []}}


def forward(url: str, message: dict[str, Any]) -> str:
    """Why the receiver did not take the message, or nothing. The URL is a secret, so only its host is named."""
    address, body = Address.parse(url), json.dumps(message).encode()
    headers = {"Content-Type": "application/json"}
    try:
        status = Client(timeout_seconds=10).request(address, "POST", urlsplit(url).path or "/", body, headers).status
    except RemoteError as error:
        return str(error).replace(str(address), address.host)
    return "" if 200 <= status < 300 else f"{address.host} answered with HTTP {status}"


def main(listen_address: str) -> str | None:
    url = os.environ.get("ALERT_WEBHOOK_URL", "").strip()
    try:
        Address.parse(url)
    except UserError:
        return "ALERT_WEBHOOK_URL must be an http or https URL"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            try:
                size_bytes = min(max(0, int(self.headers.get("Content-Length", 0))), MAX_BODY_BYTES)
                message = for_a_chat(json.loads(self.rfile.read(size_bytes)))
            except (ValueError, LookupError, TypeError, AttributeError):
                return self.send_error(400, "This is no webhook of Alertmanager's")
            if failure := forward(url, message):
                print(failure, file=sys.stderr)
            self.send_response(502 if failure else 200)  # after a 5xx, Alertmanager tries again
            self.end_headers()

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # pid 1 ignores a signal that has no handler
    host, _, port = listen_address.rpartition(":")
    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        print(f"Listening on {listen_address}", file=sys.stderr)
        server.serve_forever()
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
