"""docker-compose.yml, as the real Compose reads it. tests/host/by_compose.py runs it."""

import json

from moorage_stack.options import SERVICES
from tests.host import compose


def test_nothing_has_a_default_password_or_is_open_to_other_hosts(tmp_path):
    compose.prepare(tmp_path, "localhost")
    assert "MOORAGE_HOST" in compose.read(tmp_path).stderr
    result = compose.read(tmp_path, MOORAGE_HOST="localhost")
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]

    assert services.keys() >= SERVICES.keys()
    for name, each in services.items():
        assert "container_name" not in each
        assert {port["host_ip"] for port in each.get("ports", ())} <= {"127.0.0.1"}
        assert not [v for v in each.get("environment", ()) if v.endswith(("PASSWORD", "TOKEN"))]
        administrators = {"redis-password", "kafka-password"}
        held = administrators & {secret["source"] for secret in each.get("secrets", ())}
        assert bool(held) == (name == "credentials")
    assert "ports" not in services["placement"]
