"""How a command reaches a running exporter, or Prometheus."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, SecretStr, model_validator

from ..clients.http import Address, Client, basic_authorization, tls_context
from ..runtime.errors import UserError
from ..runtime.files import read_saved_text, read_secret
from .base import Flag, Settings
from .values import Duration, Secret, Words, duration, split_commas

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~\t]+", re.ASCII)
_MAX_FILE_BYTES = 2**20


def _exporters(given: object) -> object:
    for text in given if isinstance(given, list | tuple) else [str(given)]:
        if "@" in text and "," in text:  # a piece of the password could pass for an address, and be shown
            raise ValueError("a URL with a login must stand alone; write a comma in a password as %2C")
    if given and not split_commas(given):
        raise ValueError("there is no address in it")
    return given


ExporterList = Annotated[Words, BeforeValidator(_exporters)]


def read_addresses(path: Path) -> list[Address]:
    """Addresses apart by lines, spaces or commas. `#` starts a comment."""
    addresses = []
    for number, line in enumerate(read_saved_text(path, _MAX_FILE_BYTES).split("\n"), 1):
        for word in line.replace(",", " ").split():
            if word.startswith("#"):
                break
            try:
                addresses.append(Address.parse(word.strip("\"'")))
            except UserError as error:
                raise UserError(f"{path}, line {number}: {error}") from None
    if not addresses:
        raise UserError(f"{path} names no exporter; write one address on each line")
    return addresses


def _headers(value: object) -> object:
    """A repeated flag, or a variable with one header on each line."""
    lines = value.strip().splitlines() if isinstance(value, str) else value
    if not isinstance(lines, list | tuple):
        return value
    headers = tuple(str(line).strip() for line in lines)
    if not all(map(_HEADER.fullmatch, headers)):
        raise ValueError("write a header in ASCII, like 'X-Scope-OrgID: team-a'")
    if len({header.partition(":")[0].lower() for header in headers}) < len(headers):
        raise ValueError("a header is given twice")
    return headers


class RemoteSettings(Settings):
    """How to reach an exporter or Prometheus."""

    remote_timeout: Annotated[
        Duration, Flag("--remote.timeout", "Longest wait for a server's whole answer.", "DURATION")
    ] = duration("5s")
    remote_username: Annotated[str, Flag("--remote.username", "User name for basic auth.", "NAME")] = ""
    remote_password: Annotated[
        Secret,
        Flag("--remote.password", "Password for basic auth. Use the variable: other users can see a flag.", "TEXT"),
    ] = None
    remote_password_file: Annotated[
        Path | None, Flag("--remote.password-file", "File with the password for basic auth.", "FILE")
    ] = None
    remote_token_file: Annotated[Path | None, Flag("--remote.token-file", "File with a bearer token.", "FILE")] = None
    remote_header: Annotated[
        tuple[SecretStr, ...],
        BeforeValidator(_headers),
        Flag(
            "--remote.header",
            "A header for each request, such as Mimir's `X-Scope-OrgID: team-a`. Repeat it for more. "
            "For a secret use the variable, with one header on each line.",
            "'NAME: VALUE'",
            repeatable=True,
        ),
    ] = ()
    remote_ca_file: Annotated[
        Path | None, Flag("--remote.ca-file", "CA certificate to trust, in place of the system's.", "FILE")
    ] = None
    remote_cert_file: Annotated[Path | None, Flag("--remote.cert-file", "Client certificate.", "FILE")] = None
    remote_key_file: Annotated[Path | None, Flag("--remote.key-file", "The client certificate's key.", "FILE")] = None

    @model_validator(mode="after")
    def _whole_credentials(self) -> "RemoteSettings":
        if bool(self.remote_username) != bool(self.remote_password or self.remote_password_file):
            raise ValueError("basic auth needs both --remote.username and --remote.password-file")
        if self.remote_username and self.remote_token_file:
            raise ValueError("--remote.username and --remote.token-file cannot be used together")
        if self.remote_key_file and not self.remote_cert_file:
            raise ValueError("--remote.key-file needs --remote.cert-file")
        return self

    def client(self) -> Client:
        """Reads the files that the settings name. Raises UserError."""
        authorization = ""
        if self.remote_token_file:
            authorization = f"Bearer {read_secret(self.remote_token_file).strip()}"
            if not authorization.isascii():
                raise UserError(f"the token in {self.remote_token_file} is not ASCII")
        elif self.remote_password_file:
            authorization = basic_authorization(f"{self.remote_username}:{read_secret(self.remote_password_file)}")
        elif self.remote_password:
            authorization = basic_authorization(f"{self.remote_username}:{self.remote_password.get_secret_value()}")
        files = (self.remote_ca_file, self.remote_cert_file, self.remote_key_file)
        pairs = (header.get_secret_value().split(":", 1) for header in self.remote_header)
        headers = {name: value.strip() for name, value in pairs}
        return Client(self.remote_timeout, authorization, tls_context(*files) if any(files) else None, headers=headers)
