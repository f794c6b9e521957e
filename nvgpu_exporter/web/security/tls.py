"""From the config's TLS section to an OpenSSL context."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import NoReturn

from .config import CIPHER_SUITES, TlsSection

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_VERIFY_MODES = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


def server_context(tls: TlsSection, read: Callable[[str], str]) -> ssl.SSLContext:
    """`read` gives the text of a file that the section names. Raises ValueError with one line."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _VERSIONS[tls.min_version]
    context.maximum_version = _VERSIONS[tls.max_version]
    context.options |= ssl.OP_NO_RENEGOTIATION
    if not tls.prefer_server_cipher_suites:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if suites := [CIPHER_SUITES[name] for name in tls.cipher_suites if name in CIPHER_SUITES]:
        try:
            context.set_ciphers(":".join(suites))
        except ssl.SSLError:
            raise ValueError("this machine's OpenSSL has none of the cipher_suites") from None
    _load_identity(context, tls, read)
    if tls.verifies_clients:
        _trust(context, tls.client_ca or read(tls.client_ca_file), tls.client_ca_file or "client_ca")
        # As in Go, an intermediate CA can be trusted without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.verify_mode = _VERIFY_MODES[tls.client_auth_type]
    return context


def _load_identity(context: ssl.SSLContext, tls: TlsSection, read: Callable[[str], str]) -> None:
    cert, cert_name = tls.cert or read(tls.cert_file), tls.cert_file or "cert"
    key, key_name = tls.key or read(tls.key_file), tls.key_file or "key"

    def no_passphrase() -> NoReturn:  # Without this, OpenSSL would wait at a prompt.
        raise ValueError(f"{key_name} has a passphrase; remove it with: openssl pkey -in OLD -out NEW")

    # OpenSSL's error would not say which of the two it could not read.
    _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), cert, cert_name)
    try:
        with _as_file(cert) as cert_path, _as_file(key) as key_path:
            context.load_cert_chain(cert_path, key_path, no_passphrase)
    except ssl.SSLError as error:
        reason = error.reason or ""
        if reason in _MISMATCHES:
            raise ValueError(f"{key_name} is not the key of {cert_name}") from None
        if "TOO_" in reason:
            raise ValueError(f"OpenSSL finds {cert_name} too weak ({reason}); issue a new one") from None
        raise ValueError(f"{key_name} is not a private key in PEM form") from None
    except OSError as error:
        raise ValueError(f"cannot load {key_name}: {error.strerror}") from None


def _trust(context: ssl.SSLContext, pem: str, name: str) -> None:
    try:
        context.load_verify_locations(cadata=pem.encode("ascii", errors="ignore").decode())
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{name} is not a certificate in PEM form") from None


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """`ssl` loads keys only by path. A file in memory has one, and needs no writable disk."""
    with os.fdopen(os.memfd_create("pem"), "w+b") if hasattr(os, "memfd_create") else TemporaryFile() as file:
        file.write(text.encode(errors="ignore"))
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
