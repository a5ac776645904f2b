"""Connect through libpq, and turn its failures into ours."""

import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import psycopg
from psycopg.pq import ExecStatus

from cdckit.model.errors import Disconnected, SourceError
from cdckit.sources.live.address import Address
from cdckit.sources.postgres.catalog import SPELLING

Connection = psycopg.Connection[tuple[Any, ...]]
Check = Callable[[], object]  # raises to end a wait

_YUGABYTE_PORT = 5433
_DEFAULTS = {
    **{"application_name": "cdckit", "connect_timeout": "15", "tcp_user_timeout": "60000"},
    **{"keepalives_idle": "20", "keepalives_interval": "10", "keepalives_count": "4"},
}
_SETTINGS = {
    **SPELLING,
    **dict.fromkeys(("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"), "0"),
    "plan_cache_mode": "force_generic_plan",
    "row_security": "off",  # a policy must fail the snapshot, not thin it
}
_NO_TIMEOUTS = (  # which only newer servers have
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')"
)
_UNREADABLE = ("22021", "22P05")
_PASSING = ("08", "40", "53", "57", "55006")  # connection, conflict, resources, shutdown, slot in use


class Refused(SourceError):
    def __init__(self, address: Address, state: str, said: str) -> None:
        super().__init__(f"{address}: {said}. `cdckit doctor` checks the server's settings and grants.")
        self.state, self.said = state, said


def failure(address: Address, state: str | None, message: str) -> SourceError:
    said = " ".join(message.split()).rstrip(".?")
    if state is None or state.startswith(_PASSING):
        return Disconnected(f"{address}: {said}. Check the URL, and that the server is running and takes this user.")
    if state in _UNREADABLE:
        return SourceError(
            f"{address}: {said}. A value is not valid in the database's encoding. Mend it; if a slot has it in its "
            "log too, drop that slot, which leaves a gap."
        )
    return Refused(address, state, said)


@contextmanager
def reporting_failures(address: Address) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise failure(address, error.sqlstate, error.diag.message_primary or str(error)) from None


def connect(address: Address, *, replication: bool = False) -> Connection:
    """What the URL leaves out comes from libpq's own sources: PG* variables, ~/.pgpass, a service file."""
    places = [urlsplit(f"//{host}") for host in address.hosts.split(",") if host]
    default_port = _YUGABYTE_PORT if address.scheme == "yugabytedb" else ""
    given = {
        "host": ",".join(unquote(place.netloc.rpartition(":")[0] if place.port else place.netloc) for place in places),
        "port": ",".join(str(place.port or default_port) for place in places),
        **{"user": address.user, "password": address.password, "dbname": address.path},
    }
    parameters: dict[str, Any] = {name: value for name, value in given.items() if value}
    parameters = _DEFAULTS | parameters | address.parameters
    if "host" in parameters:
        parameters["host"] = parameters["host"].replace("[", "").replace("]", "")
    settings = (f"-c {name}={value}" for name, value in _SETTINGS.items())
    parameters["options"] = " ".join([parameters.get("options", os.environ.get("PGOPTIONS", "")), *settings])
    parameters |= {"client_encoding": "UTF8", "replication": "database" if replication else "off"}
    prepare = None if replication else 1  # planning the catalog's query takes longer than running it
    with reporting_failures(address):
        connection = psycopg.connect(
            psycopg.conninfo.make_conninfo(**parameters), autocommit=True, prepare_threshold=prepare
        )
        if not replication:
            connection.execute(_NO_TIMEOUTS)
        return connection


def run_patiently(connection: Connection, command: str, check: Check) -> list[str]:
    """Run a command that may wait for long, and return its first row."""
    link = connection.pgconn
    link.send_query(command.encode())
    link.flush()
    while link.is_busy():
        try:
            check()
        except BaseException:
            connection.cancel_safe(timeout=5)
            raise
        select.select([link.socket], [], [], 0.1)
        link.consume_input()
    result, *_ = iter(link.get_result, None)
    if result.status != ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    return [(result.get_value(0, field) or b"").decode() for field in range(result.nfields)]


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
