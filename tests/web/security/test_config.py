import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.web.security.config import parse
from tests.web.security.configs import MUTUAL_TLS, hashed

HASH = hashed("secret")
TLS = "tls_server_config:\n  cert_file: a\n  key_file: b\n"
FULL = {
    "tls_server_config": MUTUAL_TLS
    | {
        "client_allowed_sans": ["prometheus"],
        "min_version": "TLS12",
        "cipher_suites": ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"],
        "prefer_server_cipher_suites": False,
    },
    "http_server_config": {"http2": False, "headers": {"X-Frame-Options": "deny"}},
    "basic_auth_users": {"prometheus": HASH},
    "rate_limit": {"interval": "100ms", "burst": 20},
}


def test_every_section_is_read():
    config = parse(yaml.safe_dump(FULL))
    assert config.protections == ("TLS", "client certificates", "allowed client names", "basic auth")
    assert config.tls_server_config.prefer_server_cipher_suites is False
    assert config.http_server_config.headers == {"X-Frame-Options": "deny"}
    assert (config.rate_limit.interval_seconds, config.rate_limit.burst) == (0.1, 20)
    assert HASH not in repr(config)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "{}", "tls_server_config:\nbasic_auth_users: {}\n"])
def test_an_empty_config_turns_nothing_on(text):
    assert parse(text).protections == ()


def test_a_user_name_stays_text():
    assert list(parse(f"basic_auth_users:\n  no: {HASH}\n  007: {HASH}\n").basic_auth_users) == ["no", "007"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("basic_auth_user:\n", "basic_auth_user is not a key that this exporter supports"),
        (TLS + "  curve_preferences: [X25519]", "tls_server_config.curve_preferences is not a key that"),
        (TLS + "  client_auth_type: RequireAnyClientCert", "tls_server_config.client_auth_type should be 'NoClient"),
        (TLS + "  min_version: TLS10", "tls_server_config.min_version should be 'TLS12' or 'TLS13'"),
        (TLS + "  min_version: TLS13\n  max_version: TLS12", "tls_server_config has a min_version above"),
        (TLS + "  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]", "tls_server_config.cipher_suites.0 is not a supported"),
        (TLS + "  cipher_suites: [TLS_AES_128_GCM_SHA256]", "tls_server_config needs a TLS 1.2 cipher suite"),
        (TLS + "  client_ca_file: c", "tls_server_config needs client_auth_type"),
        (TLS + "  client_allowed_sans: [a]", "tls_server_config needs client_auth_type"),
        (TLS + "  client_auth_type: RequireAndVerifyClientCert", "tls_server_config needs client_ca_file"),
        (TLS + "  key: hunter2", "tls_server_config needs one of key_file and key"),
        ("tls_server_config:\n  key_file: b", "tls_server_config needs one of cert_file and cert"),
        ("http_server_config:\n  http2: true", "http_server_config.http2 can only be false"),
        ("http_server_config:\n  headers: {Server: x}", "http_server_config.headers.Server should be 'Content-Sec"),
        ('http_server_config:\n  headers: {X-Frame-Options: "a\\nb"}', "http_server_config.headers.X-Frame-Options"),
        ("basic_auth_users:\n  ada: hunter2", "basic_auth_users.ada is not a bcrypt hash; make one with: htpasswd"),
        ("basic_auth_users:\n  ada:", "basic_auth_users.ada is not a bcrypt hash"),
        ("basic_auth_users:\n  ada:hunter2", "basic_auth_users should be a section of keys and values"),
        ("basic_auth_users:\n  ada: *hunter2", "not valid YAML at line 2, column 8"),
        (f"basic_auth_users:\n  ada: {HASH}\nbasic_auth_users:\n", "line 3 repeats a key"),
        ("rate_limit:\n  interval: 1s", "rate_limit.burst is missing"),
        ("rate_limit: {interval: 1s, burst: 0}", "rate_limit needs a burst of at least 1"),
        ("rate_limit: {interval: soon, burst: 1}", "rate_limit.interval should be a duration"),
        ("hunter2", "the file should be a section of keys and values"),
        pytest.param("[" * 100_000, "not valid YAML", id="deep"),
    ],
)
def test_what_we_cannot_honour_is_an_error_that_quotes_no_secret(text, message):
    with pytest.raises(ValueError) as error:
        parse(text)
    assert str(error.value).startswith(message)
    assert "hunter2" not in str(error.value)


def test_aliases_are_not_expanded():
    levels = [f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 40)]
    with pytest.raises(ValueError, match=r"^rate_limit\.interval should be a duration"):
        parse(f"rate_limit:\n  interval: [&a0 x, {', '.join(levels)}]")


def assert_config_or_one_line(text):
    try:
        parse(text)
    except ValueError as error:
        assert type(error) is ValueError
        assert str(error).isprintable()


@given(st.integers(0, 600), st.integers(0, 20), st.text(" \n\t:-[]{}&*!|>'\"\\#%?<,Uu0fé\0", max_size=12))
def test_any_damage_to_the_text_gives_a_config_or_one_line(start, length, junk):
    text = yaml.safe_dump(FULL)
    assert_config_or_one_line(text[:start] + junk + text[start + length :])


@given(
    st.sampled_from([(section, key) for section, keys in FULL.items() for key in keys]),
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=3,
    ),
)
def test_any_value_gives_a_config_or_one_line(place, value):
    section, key = place
    assert_config_or_one_line(yaml.safe_dump(FULL | {section: FULL[section] | {key: value}}))
