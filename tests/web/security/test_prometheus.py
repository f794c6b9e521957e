from tests.web.security.configs import MUTUAL_TLS


def test_prometheus_scrapes_with_a_client_certificate_and_a_password(secured, authority, start_prometheus):
    tls = MUTUAL_TLS | {"client_allowed_sans": ["prometheus"]}
    served = secured(tls=tls, users={"prometheus": "secret"})
    client = authority.issue("client", ["prometheus"])
    files = {"ca_file": authority.cert_file, "cert_file": client.cert_file, "key_file": client.key_file}
    job = {
        "scheme": "https",
        "tls_config": {key: str(file) for key, file in files.items()},
        "basic_auth": {"username": "prometheus", "password": "secret"},
    }
    prometheus = start_prometheus(served, job=job)
    assert [value for _, value in prometheus.wait_for("nvidia_gpu_power_watts")] == [250]
