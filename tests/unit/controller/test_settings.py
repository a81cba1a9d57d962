"""Secrets in files, certificates, and what `moorage serve` refuses."""

import json

import pytest

from moorage_controller import tls
from moorage_controller.settings import Endpoints, completed
from moorage_core.errors import MoorageError
from moorage_stack import single_service
from moorage_stack.options import Listen, Options
from tests.support.tls import certify

SERVERS = {"MOORAGE_REDIS_URL": "redis://redis", "MOORAGE_KAFKA_BOOTSTRAP": "kafka:9092"}


@pytest.mark.parametrize("saved", [b"a secret", b"a secret\n", b"\xef\xbb\xbfa secret\r\n"])
def test_a_secret_is_read_as_an_editor_saved_it(tmp_path, saved):
    (file := tmp_path / "secret").write_bytes(saved)
    assert Endpoints.from_env({"MOORAGE_JOIN_TOKEN_FILE": str(file)}).join_token == "a secret"


@pytest.mark.parametrize("saved", [b"", b"\n", b"hush\nhush", "hush".encode("utf-16"), b"h" * 5000])
def test_a_file_that_holds_no_secret_is_named_and_not_quoted(tmp_path, saved):
    (file := tmp_path / "file").write_bytes(saved)
    with pytest.raises(MoorageError, match=r"^MOORAGE_KAFKA_PASSWORD_FILE: .*/file") as refusal:
        Endpoints.from_env({"MOORAGE_KAFKA_PASSWORD_FILE": str(file)})
    assert "hush" not in str(refusal.value).rpartition("/")[2]


def test_a_variable_stands_over_a_file_and_a_file_over_the_home(tmp_path, monkeypatch):
    saved = {"MOORAGE_JOIN_TOKEN": "home", "MOORAGE_OPERATOR_TOKEN": "home"}
    (tmp_path / "endpoints.json").write_text(json.dumps(saved))
    (tmp_path / "token").write_text("file")
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path))
    monkeypatch.setenv("MOORAGE_JOIN_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("MOORAGE_OPERATOR_TOKEN_FILE", str(tmp_path / "missing"))
    monkeypatch.setenv("MOORAGE_OPERATOR_TOKEN", "variable")
    found = Endpoints.discover()
    assert (found.join_token, found.operator_token) == ("file", "variable")


@pytest.mark.parametrize(
    ("name", "value", "is_the_homes"),
    [
        ("MOORAGE_KAFKA_BOOTSTRAP", "kafka:9092", True),
        ("MOORAGE_KAFKA_BOOTSTRAP", "production:9092", False),
        ("MOORAGE_REDIS_URL", "redis://production", False),
        ("MOORAGE_KAFKA_USERNAME", "moorage-billing", False),
    ],
)
def test_the_home_adds_nothing_to_another_stack_or_credential(
    tmp_path, monkeypatch, name, value, is_the_homes
):
    (tmp_path / "endpoints.json").write_text(json.dumps(SERVERS | {"MOORAGE_JOIN_TOKEN": "home"}))
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path))
    monkeypatch.setenv(name, value)
    assert (Endpoints.discover().join_token == "home") == is_the_homes


def test_a_credential_that_lacks_a_variable_is_not_told_that_moorage_is_down():
    with pytest.raises(MoorageError, match=r"^This needs MOORAGE_REDIS_URL.* the administrator's"):
        Endpoints(kafka_bootstrap="kafka:9092").require("redis_url")


@pytest.mark.parametrize(
    ("stated", "whole"),
    [
        ("redis://host/0", "redis://:p%40ss@host/0"),
        ("redis://me:own@host", "redis://me:own@host"),
        ("unix:///run/redis.sock", "unix://:p%40ss@/run/redis.sock"),
        ("rediss://me@host", "rediss://me:p%40ss@host?ssl_ca_certs=/my%20ca"),
        ("rediss://:own@host?ssl_ca_certs=/own", "rediss://:own@host?ssl_ca_certs=/own"),
        (
            "rediss+sentinel://[::1]:1,[::1]:2/name?wait=0",
            "rediss+sentinel://:p%40ss@[::1]:1,[::1]:2/name?wait=0&ssl_ca_certs=/my%20ca",
        ),
    ],
)
def test_a_redis_url_gets_only_what_it_lacks(stated, whole):
    assert completed(stated, "p@ss", "/my ca") == whole == completed(whole, "p@ss", "/my ca")


@pytest.mark.parametrize(
    ("service", "variables", "words"),
    [
        ("gateway", {}, "not one of .*agent-gateway"),
        ("relay", {"MOORAGE_REDIS_URL": ""}, "needs MOORAGE_REDIS_URL"),
        ("relay", {"MOORAGE_KAFKA_USERNAME": "me"}, "MOORAGE_KAFKA_PASSWORD_FILE"),
        ("relay", {"MOORAGE_KAFKA_MECHANISM": "scram"}, "^MOORAGE_KAFKA_MECHANISM"),
        ("relay", {"MOORAGE_KAFKA_TLS": "maybe"}, "^MOORAGE_KAFKA_TLS"),
        ("relay", {"MOORAGE_CA_FILE": __file__}, "no PEM certificate"),
        ("relay", {"MOORAGE_CA_FILE": f"{__file__}.crt"}, "No such file"),
        ("relay", {"MOORAGE_METRICS_LISTEN": "9100"}, "^MOORAGE_METRICS_LISTEN: .* HOST:PORT"),
        ("relay", {"MOORAGE_METRICS_LISTEN": "127.0.0.1:99999"}, "^MOORAGE_METRICS_LISTEN"),
        ("api", {"MOORAGE_API_LISTEN": "127.0.0.1"}, "^MOORAGE_API_LISTEN"),
        ("agent-gateway", {"MOORAGE_GATEWAY_LISTEN": "7400"}, "^MOORAGE_GATEWAY_LISTEN"),
        ("api", {}, "needs MOORAGE_ACCESS_KEY_ID"),
        ("agent-gateway", {"MOORAGE_OPERATOR_TOKEN": "x", "MOORAGE_TLS_KEY_FILE": "x"}, "together"),
    ],
)
def test_a_service_that_could_not_run_is_refused_at_once(service, variables, words):
    with pytest.raises(MoorageError, match=words):
        single_service.check(service, SERVERS | variables)


def test_another_certificates_key_is_refused(tmp_path):
    one, other = (certify(tmp_path / name, "host") for name in "ab")
    with pytest.raises(MoorageError, match="not the certificate's key"):
        tls.server_context(one.cert_file, other.key_file)


def test_up_refuses_a_certificate_that_its_clients_would(tmp_path):
    made = certify(tmp_path, "control.example.com", "127.0.0.1")
    served = {"tls_cert_file": made.cert_file, "tls_key_file": made.key_file}
    served |= {"gateway": Listen("0.0.0.0"), "advertise": "control.example.com"}
    options = Options(**served, ca_file=made.ca_file)
    options.check_certificates()
    assert options.url(options.gateway, 1) == "https://control.example.com:1"
    assert options.url(options.api, 2) == "https://127.0.0.1:2"
    with pytest.raises(MoorageError, match="issuer"):
        Options(**served).check_certificates()
    with pytest.raises(MoorageError, match="not valid for 'other'"):
        Options(**served | {"advertise": "other"}, ca_file=made.ca_file).check_certificates()
