"""Open connections, ask small questions, and turn the driver's failures into cdckit's."""

import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import pymysql
from pymysql import Connection
from pymysql.constants import COMMAND, CR

from cdckit.model.errors import Disconnected, SourceError
from cdckit.model.points import file_commit
from cdckit.sources.live.address import Address
from cdckit.sources.mysql.definitions import Session, TableName
from cdckit.sources.mysql_server.settings import Settings

Rows = list[tuple[Any, ...]]
DRIVER_ERRORS = (pymysql.Error, OSError)
DENIED = frozenset({1044, 1142, 1143, 1227})  # a database, a table, a column, or a global privilege

_SILENCE_SECONDS = 120  # after which a server counts as gone
_NO_TLS = 2026
_PASSING = frozenset(
    {
        *(0, 2002, 2003, 2006, 2013, 2055),  # the client's: no connection, or a lost one
        *(1040, 1203, 1226),  # too many connections
        *(1053, 1077, 1079, 1080, 1152, 1184, 1317, 1927, 3169, 4031),  # shutting down, killed, or idle for too long
        *(1158, 1159, 1160, 1161),  # the network
        *(1047, 1205, 1213, 3032),  # a cluster's node is not ready, a lock timed out, a deadlock, offline mode
    }
)
# Whatever the server's defaults are. The driver's own way to set autocommit believes a flag that MySQL gets wrong.
_SESSION = f"SET SESSION autocommit = 1, completion_type = 0, wait_timeout = 28800, sql_select_limit = {2**64 - 1}"
_ASK_THE_DOCTOR = "`cdckit doctor URL` checks the server's settings."
_CREDENTIALS = "Check the user, and the password in the URL, in MYSQL_PWD or in the option file."
_REMEDIES = {
    **dict.fromkeys((1045, 1698), f"{_CREDENTIALS} An account that requires a certificate needs ssl-cert and ssl-key."),
    1524: f"{_CREDENTIALS} If the user exists, give it a plugin that is loaded.",  # unknown ones get a random plugin
    **dict.fromkeys(DENIED, "`cdckit doctor URL` prints the GRANT that is missing."),
    2003: "Check the host and the port, and that the server is running.",
    _NO_TLS: "Set up TLS on the server, or lower ssl-mode.",
    3159: "Leave out ssl-mode=DISABLED.",
}


def connect(address: Address, **options: Any) -> Connection:
    """A connection in autocommit mode, with no default database. `options` are PyMySQL's."""
    settings = Settings.of(address)
    mode, key = settings.tls_mode, settings.path("server-public-key-path")
    usual = {"charset": "utf8mb4", "autocommit": True, "read_timeout": _SILENCE_SECONDS, "program_name": "cdckit"}
    connection = Connection(
        host=settings.get("host"),
        port=settings.number("port", 3306),
        unix_socket=settings.get("socket"),
        user=settings.get("user"),
        connect_timeout=settings.number("connect-timeout", 10),
        ssl=None if mode in ("DISABLED", "PREFERRED") else settings.tls_context(),
        ssl_disabled=mode in ("DISABLED", "PREFERRED"),
        server_public_key=key.read_bytes() if key else None,
        init_command=_SESSION,
        defer_connect=True,
        **(usual | options),
    )
    if mode == "PREFERRED":  # the driver's own form of this mode takes no client certificate
        connection.ssl, connection.ctx = True, settings.tls_context()
    # The driver would wait for a greeting for as long as for a row.
    patience, connection._read_timeout = connection._read_timeout, connection.connect_timeout
    connection.password = settings.get("password", "").encode(errors="surrogateescape")
    try:
        connection.connect()
    except DRIVER_ERRORS as error:
        failure = _translated(error, address)
    else:
        connection._read_timeout = patience
        return connection
    finally:
        connection.password = b""
    raise failure  # out here it has no context, whose frames would hold the password


def mind_stops(connection: Connection, check: Callable[[], None]) -> Connection:
    """Call `check` each second that an answer is awaited. Only for statements that have one result."""
    driver: Any = connection

    def patient_query(sql: str) -> None:
        driver._execute_command(COMMAND.COM_QUERY, sql.encode(errors="surrogateescape"))
        deadline = time.monotonic() + _SILENCE_SECONDS
        while not wait([driver._sock], 1):
            check()
            if time.monotonic() > deadline:
                driver._force_close()
                raise pymysql.OperationalError(CR.CR_SERVER_LOST, f"no answer has come for {_SILENCE_SECONDS} s")
        driver._read_query_result()

    driver.query = patient_query
    return connection


@contextmanager
def reporting(address: Address) -> Iterator[None]:
    """Keep it close around the driver's calls: it takes any OSError for the network's."""
    try:
        yield
    except DRIVER_ERRORS as error:
        raise _translated(error, address) from None


def error_code(error: BaseException) -> int:
    """The server's or the client's number for a failure, also once it is translated. 0 if it has none."""
    if isinstance(error, pymysql.Error) and error.args and isinstance(error.args[0], int):
        return error.args[0]
    return int(getattr(error, "code", 0))


def _translated(error: Exception, address: Address) -> SourceError:
    code, beneath = error_code(error), getattr(error, "original_exception", error)
    said = str(beneath if isinstance(beneath, OSError) else error.args[-1] or "the connection is closed").rstrip(".")
    passing = code in _PASSING
    remedy = _REMEDIES.get(code, "Check the server and the network." if passing else _ASK_THE_DOCTOR)
    if isinstance(beneath, ssl.SSLCertVerificationError):
        said, passing = f"its certificate is not trusted: {beneath.verify_message.rstrip('.')}", False
        remedy = "Give its authority's certificate as ssl-ca, and the host by the name that the certificate has."
    elif type(beneath) is ssl.SSLError and code == 2003:
        said, passing = f"TLS cannot be agreed: {beneath.reason}", False
        remedy = "Check tls-version, ssl-cipher and ssl-cert. A server too old for TLS 1.2 needs ssl-mode=DISABLED."
    number = f" (error {code})" if code else ""
    failure = (Disconnected if passing else SourceError)(f"{address}: {said}{number}. {remedy}")
    vars(failure)["code"] = code
    return failure


def ask(connection: Connection, sql: str) -> Rows:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


def quoted(name: str | TableName) -> str:
    parts = [name] if isinstance(name, str) else name
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def server_session(connection: Connection) -> Session:
    """The server's kind and version."""
    greeting: str = connection.get_server_info()
    major, minor, patch = map(int, [*re.findall(r"\d+", greeting.removeprefix("5.5.5-")), 0, 0][:3])
    return Session(mariadb="mariadb" in greeting.lower(), version=major * 10000 + minor * 100 + patch)


class LogPosition(NamedTuple):
    log_name: str  # without the number
    number: int
    offset: int
    mariadb: bool
    gtids: str = ""  # of transactions before it; one that was still committing may be missing

    @classmethod
    def of(cls, file: str, offset: int, mariadb: bool, gtids: str = "") -> "LogPosition":
        name, _, number = file.rpartition(".")
        return cls(name, int(number), int(offset), mariadb, gtids.replace("\n", ""))

    @property
    def commit(self) -> int:
        return file_commit(self.number, self.offset)

    def __str__(self) -> str:
        return f"{self.log_name}.{self.number:06d}:{self.offset}"


def status_statement(connection: Connection) -> str:
    server = server_session(connection)
    return "SHOW MASTER STATUS" if server.mariadb or server.version < 80200 else "SHOW BINARY LOG STATUS"


def log_end(connection: Connection) -> LogPosition:
    mariadb = server_session(connection).mariadb
    gtids = ask(connection, "SELECT @@gtid_binlog_pos")[0][0] if mariadb else ""
    if not (rows := ask(connection, status_statement(connection))):
        problem = f"The server at {connection.host}:{connection.port} keeps no binlog."
        raise SourceError(f"{problem} `cdckit doctor URL` says how to turn it on.")
    return LogPosition.of(rows[0][0], rows[0][1], mariadb, gtids if mariadb else rows[0][4])
