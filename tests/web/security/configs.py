import base64

import bcrypt
import yaml

TLS = {"cert_file": "server.crt", "key_file": "server.key"}
MUTUAL_TLS = TLS | {"client_ca_file": "ca.crt", "client_auth_type": "RequireAndVerifyClientCert"}


def hashed(password):
    """As htpasswd writes it."""
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")


def login(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def write_config(path, tls=None, users=None, **sections):
    hashes = users and {user: hashed(password) for user, password in users.items()}
    draft = path.with_suffix(".new")
    draft.write_text(yaml.safe_dump({"tls_server_config": tls, "basic_auth_users": hashes, **sections}))
    return draft.replace(path)
