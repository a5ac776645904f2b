"""Talk to CockroachDB: its tables and clock on one connection, and a changefeed's rows on another."""

import re
import selectors
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, pq

from cdckit.model.errors import Disconnected, SourceError
from cdckit.sources.changefeed.statements import quoted
from cdckit.sources.feeds.create_table import read_tables
from cdckit.sources.feeds.declared import Declared
from cdckit.sources.live.address import Address

_PORT = 26257
_DEFAULTS = {"application_name": "cdckit", "connect_timeout": "10", "keepalives_idle": "30", "keepalives_count": "3"}
_BATCH_BYTES, _WAIT_SECONDS = 4 << 20, 0.2
_PASSING = ("08", "40", "53", "57", "58")  # classes of SQLSTATE
_RESTARTS = re.compile(r"(?i)retryable|draining|node unavailable|schema change occurred|rpc error")
_REFUSALS = re.compile(r"(?i)authentication failed|no password supplied|does not exist|certificate|invalid")
_ENDINGS = re.compile(r"GC threshold|was truncated|was dropped|being dropped|was taken offline|cannot now target")
_TABLES = """
    SELECT table_catalog, table_schema, table_name FROM information_schema.tables
    WHERE table_type = 'BASE TABLE' AND table_catalog = current_database()
"""

Row = tuple[bytes | None, bytes | None, bytes | None]  # table, key and value; a resolved message has only the last


class Name(NamedTuple):
    database: str
    schema: str
    table: str

    def __str__(self) -> str:
        return ".".join(self)


class Ended(SourceError):
    """The feed cannot go on from its cursor."""


class Cluster:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection = self._connect()

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> psycopg.Connection[Any]:
        address = self._address
        places = [Address("", each) for each in address.hosts.split(",")]
        given = {"user": address.user, "password": address.password, "dbname": address.path or None}
        given |= {"host": ",".join(p.host for p in places), "port": ",".join(str(p.port or _PORT) for p in places)}
        with self._reporting():
            settings = psycopg.conninfo.make_conninfo("", **(_DEFAULTS | given | address.parameters))
            return psycopg.connect(settings, autocommit=True, client_encoding="utf8", prepare_threshold=None)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
            problem = f"{self._address}: {cause}."
            if _ENDINGS.search(cause):
                raise Ended(cause) from None
            if "kv.rangefeed.enabled" in cause:
                raise SourceError(f"{problem} Run SET CLUSTER SETTING kv.rangefeed.enabled = true.") from None
            if isinstance(error, errors.InsufficientPrivilege):
                remedy = "Grant the user CHANGEFEED and SELECT on each table, or leave tables out with exclude."
                raise SourceError(f"{problem} {remedy}") from None
            lost = isinstance(error, psycopg.OperationalError) and not error.sqlstate and not _REFUSALS.search(cause)
            if lost or (error.sqlstate or "").startswith(_PASSING) or _RESTARTS.search(cause):
                raise Disconnected(f"{problem} Check that the cluster is up and can be reached.") from None
            raise SourceError(f"{problem} Check the URL and the user, and that the server is CockroachDB.") from None

    def _ask(self, query: str) -> list[tuple[Any, ...]]:
        with self._reporting():
            return self._connection.execute(query.encode()).fetchall()

    def identity(self) -> str:
        """Empty where users may not ask, as in recent releases."""
        with self._reporting(), suppress(errors.InsufficientPrivilege):
            return str(self._connection.execute("SELECT crdb_internal.cluster_id()").fetchall()[0][0])
        return ""

    def now(self) -> Decimal:
        return Decimal(self._ask("SELECT cluster_logical_timestamp()")[0][0])

    def tables(self) -> list[Name]:
        return sorted(Name(*row) for row in self._ask(_TABLES))

    def definition(self, name: Name) -> Declared:
        statement = self._ask(f"SHOW CREATE TABLE {quoted(*name)}")[0][1]
        return next(iter(read_tables(statement, str(name), cockroach=True).values()))

    def stream(self, statement: str) -> Iterator[list[Row]]:
        """Batches of rows, each ended by a resolved message or its size. An empty one comes after each pause.

        psycopg's own `stream` cannot be left while it waits for a row, and converts each of them.
        """
        with self._reporting(), self._connect() as connection, selectors.DefaultSelector() as waiting:
            wire, rows, size = connection.pgconn, list[Row](), 0
            try:
                wire.nonblocking = 0
                wire.send_query_params(statement.encode(), None, result_format=pq.Format.BINARY)
                wire.set_single_row_mode()
                waiting.register(wire.socket, selectors.EVENT_READ)
                while True:
                    if wire.is_busy():
                        if waiting.select(_WAIT_SECONDS):
                            wire.consume_input()
                        else:
                            yield []
                        continue
                    result = wire.get_result()
                    if result is None or result.status == pq.ExecStatus.TUPLES_OK:
                        raise psycopg.OperationalError("the changefeed ended")
                    if result.status != pq.ExecStatus.SINGLE_TUPLE:
                        raise errors.error_from_result(result) if _has_code(result) else _lost(wire)
                    rows.append(row := (result.get_value(0, 0), result.get_value(0, 1), result.get_value(0, 2)))
                    size += len(row[2] or b"")
                    if row[0] is None or size >= _BATCH_BYTES:
                        yield rows
                        rows, size = [], 0
            finally:
                connection.close()  # which is what stops a changefeed


def _has_code(result: pq.abc.PGresult) -> bool:
    return bool(result.error_field(pq.DiagnosticField.SQLSTATE))


def _lost(wire: pq.abc.PGconn) -> psycopg.Error:
    return psycopg.OperationalError(wire.get_error_message())
