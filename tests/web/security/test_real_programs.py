from tests.support.exporter import Metrics, get, run
from tests.web.security.configs import MUTUAL_TLS, login, write_config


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


def test_the_real_command_takes_the_config_and_refuses_a_bad_one(start_exporter, authority, config_file):
    write_config(config_file, tls=MUTUAL_TLS, users={"prometheus": "secret"})
    exporter = start_exporter("--demo", "--web.config.file", config_file)
    context = authority.client_context(authority.issue("client"))
    answer = get(f"https://{exporter.address}/metrics", login("prometheus", "secret"), context)
    assert Metrics(answer.body.decode()).value("num_devices") == 8
    assert (exporter.get("/livez").status, exporter.get("/metrics").status, exporter.stop()) == (200, 400, 0)

    config_file.write_text("tls_config: {}")
    refused = run("--demo", "--web.listen-address", exporter.address, "--web.config.file", config_file)
    assert refused.returncode != 0
    assert refused.stderr.splitlines()[-1].endswith("web.yml: tls_config is not a key that this exporter supports")
