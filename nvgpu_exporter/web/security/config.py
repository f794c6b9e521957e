"""The Prometheus exporter-toolkit's web config: its keys, and which of them we can honour."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, NoReturn

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from ...runtime.durations import parse_duration
from ...runtime.logs import printable

CIPHER_SUITES = {
    f"TLS_ECDHE_{key}_WITH_{go}": f"ECDHE-{key}-{openssl}"
    for key in ("ECDSA", "RSA")
    for go, openssl in {
        "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
        "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
        "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
        "AES_128_CBC_SHA": "AES128-SHA",
        "AES_256_CBC_SHA": "AES256-SHA",
    }.items()
}
"""Go's names to OpenSSL's, for TLS 1.2."""

_TLS13_SUITES = ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256")
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_NULLS = ("", "~", "null")
_REASONS = {
    "extra_forbidden": "is not a key that this exporter supports",
    "model_type": "should be a section of keys and values",
    "dict_type": "should be a section of keys and values",
    "tuple_type": "should be a list",
    "missing": "is missing",
}


def _rule(holds: Any, otherwise: str) -> AfterValidator:
    def check(value: Any) -> Any:
        return value if holds(value) else _refuse(otherwise)

    return AfterValidator(check)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


class _Section(BaseModel, extra="forbid", frozen=True):
    """A mapping of the web config. Unknown keys are errors."""

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if value not in (*_NULLS, {}) or key not in cls.model_fields}


class TlsSection(_Section, frozen=True):
    """The section `tls_server_config`."""

    cert: str = ""
    cert_file: str = ""
    key: str = Field("", repr=False)
    key_file: str = ""
    client_ca: str = ""
    client_ca_file: str = ""
    # OpenSSL under Python cannot ask for a certificate without verifying it, as the toolkit's other two types do.
    client_auth_type: Literal["NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = "NoClientCert"
    client_allowed_sans: tuple[str, ...] = ()
    min_version: Literal["TLS12", "TLS13"] = "TLS12"
    max_version: Literal["TLS12", "TLS13"] = "TLS13"
    cipher_suites: tuple[
        Annotated[str, _rule(lambda name: name in (*CIPHER_SUITES, *_TLS13_SUITES), "is not a supported suite")], ...
    ] = ()
    prefer_server_cipher_suites: bool = True

    @property
    def verifies_clients(self) -> bool:
        return self.client_auth_type != "NoClientCert"

    @model_validator(mode="after")
    def _fits_together(self) -> TlsSection:
        has_ca = bool(self.client_ca or self.client_ca_file)
        has_tls12_suite = not self.cipher_suites or not CIPHER_SUITES.keys().isdisjoint(self.cipher_suites)
        for holds, otherwise in (
            (bool(self.cert) != bool(self.cert_file), "needs one of cert_file and cert"),
            (bool(self.key) != bool(self.key_file), "needs one of key_file and key"),
            (not (self.client_ca and self.client_ca_file), "can have only one of client_ca_file and client_ca"),
            (has_ca or not self.verifies_clients, "needs client_ca_file, to verify clients with"),
            (
                self.verifies_clients or not (has_ca or self.client_allowed_sans),
                "needs client_auth_type: RequireAndVerifyClientCert, or its other client_ keys would do nothing",
            ),
            (self.min_version <= self.max_version, "has a min_version above its max_version"),
            (has_tls12_suite or self.min_version == "TLS13", "needs a TLS 1.2 cipher suite, or min_version: TLS13"),
        ):
            if not holds:
                _refuse(otherwise)
        return self


_HeaderName = Literal[
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
]
_HeaderValue = Annotated[
    str, AfterValidator(str.strip), _rule(re.compile(r"[ -~]+").fullmatch, "should be one line of ASCII text")
]


class HttpSection(_Section, frozen=True):
    """The section `http_server_config`."""

    http2: Annotated[bool, _rule(lambda on: not on, "can only be false: this exporter speaks HTTP/1.1")] = False
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)


def _seconds(text: object) -> float:
    try:
        return parse_duration(text if isinstance(text, str) else "")
    except ValueError:
        _refuse("should be a duration such as 100ms or 1s")


class RateLimit(_Section, frozen=True):
    """The section `rate_limit`."""

    interval_seconds: Annotated[float, BeforeValidator(_seconds)] = Field(alias="interval")
    burst: int = Field(ge=0, lt=2**31)

    @model_validator(mode="after")
    def _lets_something_through(self) -> RateLimit:
        return self if self.burst or not self.interval_seconds else _refuse("needs a burst of at least 1")


_Hash = Annotated[str, _rule(_BCRYPT.fullmatch, "is not a bcrypt hash; make one with: htpasswd -nBC 10 USER")]
_User = Annotated[str, _rule(lambda name: name.isprintable() and ":" not in name, "cannot be a user name")]


class WebConfig(_Section, frozen=True):
    """A whole web config file, checked."""

    tls_server_config: TlsSection | None = None
    http_server_config: HttpSection = HttpSection()
    basic_auth_users: dict[_User, _Hash] = Field(default_factory=dict, repr=False)
    rate_limit: RateLimit | None = None

    @property
    def protections(self) -> tuple[str, ...]:
        tls = self.tls_server_config
        switches = {
            "TLS": tls,
            "client certificates": tls and tls.client_auth_type == "RequireAndVerifyClientCert",
            "allowed client names": tls and tls.client_allowed_sans,
            "basic auth": self.basic_auth_users,
        }
        return tuple(name for name, on in switches.items() if on)


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so that a user may be called `no` or `007`, and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                _refuse(f"line {key.start_mark.line + 1} repeats a key")
            seen.add(key.value)
        return mapping


def parse(text: str) -> WebConfig:
    """Raises ValueError with one line. It names keys and lines but quotes no value, since some are secrets."""
    try:
        keys = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ValueError(f"not valid YAML{where}") from None
    try:
        return WebConfig.model_validate({} if keys in (None, *_NULLS) else keys)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        reason = _REASONS.get(first["type"]) or re.sub("^(Value error, |Input )", "", first["msg"])
        key = ".".join(str(step) for step in first["loc"] if step != "[key]")
        raise ValueError(printable(f"{key or 'the file':.200} {reason}")) from None
