"""A certificate authority for one test, and the files that it issues."""

import datetime
import ipaddress
import ssl
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_KEY_USES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
             "key_cert_sign", "crl_sign", "encipher_only", "decipher_only")  # fmt: skip


class Identity(NamedTuple):
    cert_file: Path
    key_file: Path
    serial: int


class Authority:
    """`Authority(tmp_path).issue("server")` is good for localhost and 127.0.0.1, as a server and as a client."""

    def __init__(self, folder, name="ca"):
        self._folder = Path(folder)
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        uses = x509.KeyUsage(**{use: use in ("key_cert_sign", "crl_sign") for use in _KEY_USES})
        self.cert_file = self._folder / f"{name}.crt"
        self._write(self.cert_file, name, self._key, 1, x509.BasicConstraints(ca=True, path_length=None), uses)

    def issue(self, name, names=("localhost", "127.0.0.1"), valid_days=1):
        """Writes NAME.crt and NAME.key, over any older ones. With `valid_days=-1` it has expired."""
        key = ec.generate_private_key(ec.SECP256R1())
        cert_file, key_file = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        key_file.write_bytes(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        serial = self._write(cert_file, name, key, valid_days, x509.SubjectAlternativeName(map(_name, names)), uses)
        return Identity(cert_file, key_file, serial)

    def client_context(self, identity=None):
        """Trusts this authority alone, and shows `identity` if the server asks."""
        context = ssl.create_default_context(cafile=self.cert_file)
        if identity:
            context.load_cert_chain(identity.cert_file, identity.key_file)
        return context

    def _write(self, path, name, key, valid_days, *extensions):
        now = datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, self._name)]),
            subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=2),
            not_valid_after=now + datetime.timedelta(days=valid_days),
        )
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own_id, issuer_id):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        certificate = builder.sign(self._key, hashes.SHA256())
        path.write_bytes(certificate.public_bytes(_PEM))
        return certificate.serial_number


def _name(text):
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.UniformResourceIdentifier(text) if "://" in text else x509.DNSName(text)
