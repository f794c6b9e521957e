"""How a publisher proves who it is, and whom it trusts."""

from __future__ import annotations

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from ..clients.http import tls_context
from ..runtime.files import read_secret


@dataclass(frozen=True)
class Credentials:
    """A login and TLS files. They are read again after a failed round, so renewing them needs no restart."""

    username: str = ""
    given_password: str = field(default="", repr=False)
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @property
    def wants_tls(self) -> bool:
        return bool(self.ca_file or self.cert_file)

    def password(self) -> str:
        """Raises UserError."""
        return read_secret(self.password_file) if self.password_file else self.given_password

    def tls(self) -> ssl.SSLContext:
        """Raises UserError."""
        return tls_context(self.ca_file, self.cert_file, self.key_file)

    def check(self) -> None:
        """Raises UserError if one of the files cannot be used."""
        self.password()
        if self.wants_tls:
            self.tls()
