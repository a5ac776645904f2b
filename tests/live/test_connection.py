"""Reaching a MySQL server: where the password comes from, where it never goes, and TLS."""

import datetime as dt
import socket
import traceback

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cdckit.model.errors import BadQuery, Disconnected, SourceError
from cdckit.sources.live.address import Address
from cdckit.sources.mysql_server.connection import ask, connect, reporting

PASSWORD, IN_URL = 'sé€ #;"ret', "s%C3%A9%E2%82%AC%20%23%3B%22ret"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("MYSQL_PWD", raising=False)


@pytest.fixture(scope="module")
def server(mysql):
    accounts = [f"CREATE USER keeper IDENTIFIED BY '{PASSWORD}'", "CREATE USER certified REQUIRE X509"]
    mysql.execute("SET sql_log_bin = 0", *accounts)
    yield mysql
    mysql.execute("SET sql_log_bin = 0", "DROP USER keeper, certified")


def answer(url, sql="SELECT CURRENT_USER()"):
    with connect(Address.parse(url)) as connection:
        assert not connection.password
        return ask(connection, sql)[0][-1]


def issue(folder, name):
    """A self-signed certificate for a host, and its key."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    now, day = dt.datetime.now(dt.UTC), dt.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem) + secret)
    return folder / f"{name}.pem"


def test_a_password_from_each_place(server, tmp_path, monkeypatch):
    host = f"127.0.0.1:{server.port}"
    options = "[mysqld]\npassword=no\n!includedir /x\n[client]\nuser = keeper # me\npassword='sé€\\s#;\"ret'  # mine\n"
    (tmp_path / ".my.cnf").write_text(f"{options}socket=/nowhere\n")
    assert answer(f"mysql://{host}") == "keeper@%"
    (tmp_path / ".my.cnf").write_text("[client]\npassword=wrong\n")
    monkeypatch.setenv("MYSQL_PWD", PASSWORD)
    assert answer(f"mysql://keeper@{host}?ssl-mode=disabled") == "keeper@%"
    monkeypatch.setenv("MYSQL_PWD", "wrong")
    assert answer(f"mysql://keeper:{IN_URL}@{host}") == "keeper@%"
    (tmp_path / "own.cnf").write_text(f"{options}socket={server.folder / 'socket'}\n")
    assert answer(f"mysql:///shop?defaults-file={tmp_path / 'own.cnf'}") == "keeper@%"


@pytest.mark.parametrize("url", ["keeper:hunter2@{}", "keeper@{}?password=hunter2", "keeper:hunter2@{}?ssl-mode=x"])
def test_no_traceback_shows_the_password(server, url):
    with pytest.raises((SourceError, BadQuery)) as caught:
        connect(Address.parse(f"mysql://{url}".format(f"127.0.0.1:{server.port}")))
    assert not isinstance(caught.value, Disconnected)
    assert caught.value.__context__ is None
    below = traceback.TracebackException(caught.type, caught.value, caught.tb.tb_next, capture_locals=True)
    assert "hunter2" not in "".join(below.format())


def test_tls(server, tmp_path):
    url, version = f"mysql://root@127.0.0.1:{server.port}?", "SHOW STATUS LIKE 'Ssl_version'"
    data, stranger = server.folder / "data", issue(tmp_path, "stranger")
    assert answer(url, version) == "TLSv1.3"
    assert answer(f"{url}ssl_mode=REQUIRED&tls-version=TLSv1.2", version) == "TLSv1.2"
    assert answer(f"{url}ssl-mode=DISABLED", version) == ""
    assert answer(f"{url}ssl-ca={data}/ca.pem", version)
    certified = url.replace("root", "certified")
    assert answer(f"{certified}ssl-cert={data}/client-cert.pem&ssl-key={data}/client-key.pem") == "certified@%"
    for refused, cause in {
        f"{url}ssl-ca={stranger}": "not trusted",
        f"{url}ssl-mode=VERIFY_IDENTITY": "not trusted",
        f"{url}ssl-mode=VERIFY_IDENTITY&ssl-ca={data}/ca.pem": "mismatch",
        certified: "needs ssl-cert",
    }.items():
        with pytest.raises(SourceError, match=cause) as caught:
            answer(refused)
        assert not isinstance(caught.value, Disconnected)


def test_a_verified_name(server, tmp_path):
    own, use = issue(tmp_path, "localhost"), "SET GLOBAL ssl_cert = '{}', GLOBAL ssl_key = '{}'".format
    server.execute(use(own, own), "ALTER INSTANCE RELOAD TLS")
    try:
        assert answer(f"mysql://root@localhost:{server.port}?ssl-mode=VERIFY_IDENTITY&ssl-ca={own}")
    finally:
        server.execute(use("server-cert.pem", "server-key.pem"), "ALTER INSTANCE RELOAD TLS")


def test_the_servers_defaults_do_not_count(server):
    server.execute("SET GLOBAL autocommit = 0, GLOBAL wait_timeout = 30")
    try:
        assert answer(server.url(), "SELECT CONCAT_WS(' ', @@autocommit, @@wait_timeout)") == "1 28800"
    finally:
        server.execute("SET GLOBAL autocommit = 1, GLOBAL wait_timeout = DEFAULT")


def test_required_tls_is_not_given_up(mysql57):
    with pytest.raises(SourceError, match="SSL is required"):
        answer(f"mysql://root@127.0.0.1:{mysql57.port}?ssl-mode=REQUIRED")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ("sslmode=require", "no parameter 'sslmode'"),
        ("ssl-mode=VERIFY_CA", "needs ssl-ca"),
        ("ssl-ca=nowhere.pem", "missing"),
        (f"ssl-ca={__file__}", "PEM"),
        ("tls-version=TLSv1", "no usable version"),
        ("connect-timeout=soon", "whole number"),
        ("defaults-file=nowhere.cnf", "cannot be read"),
    ],
)
def test_parameters_that_cannot_be_used(server, parameters, cause):
    with pytest.raises(BadQuery, match=cause):
        answer(f"mysql://root@127.0.0.1:{server.port}?{parameters}")


def test_what_may_pass(server):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"mysql://root@127.0.0.1:{silent.getsockname()[1]}?connect-timeout=1"
        with pytest.raises(Disconnected, match="refused"):
            answer(url)
        silent.listen()
        with pytest.raises(Disconnected, match="timed out"):
            answer(url)
    address = Address.parse(f"mysql://root@127.0.0.1:{server.port}")
    connection = connect(address)
    server.execute(f"KILL {connection.thread_id()}")
    with pytest.raises(Disconnected), reporting(address):
        ask(connection, "SELECT 1")
