"""All that a capture asks of a PostgreSQL server."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from cdckit.model.errors import Disconnected, SourceError
from cdckit.model.points import parse_lsn, show_lsn
from cdckit.sources.live.address import Address
from cdckit.sources.postgres.catalog import BASE, PUBLICATION, QUEUE, SENDS_ALL, TRIGGERS, Base, Table, describing
from cdckit.sources.postgres.connections import Check, Connection, connect, reporting_failures, run_patiently
from cdckit.sources.postgres.messages import COMMIT, EPOCH

SLOT_PREFIX = "cdckit_"
OLDEST = 13

_RELEASE_SECONDS = 5  # for the process that served an earlier connection to notice its end
NOW = "(extract(epoch FROM clock_timestamp()) * 1e6)::int8"
_POSITION = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0'"
_UNKNOWN = Base(0, "text")


class Moment(NamedTuple):
    position: int
    ts: int


class Slot(NamedTuple):
    name: str
    active: bool
    confirmed: int
    lost: bool
    held_bytes: int | None = None


class Reader(NamedTuple):
    """A transaction that sees the database as it was at a position."""

    connection: Connection
    moment: Moment


class Server:
    yugabyte = False
    plugin = "pgoutput"
    dialect = "postgres"
    slot_health = (
        "wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' > '', "
        f"({_POSITION} - (restart_lsn - '0/0'))::int8"
    )

    def __init__(self, address: Address, connection: Connection) -> None:
        self.address, self.connection = address, connection

    def ask(self, query: str, *values: object, on: Connection | None = None) -> list[tuple[Any, ...]]:
        with reporting_failures(self.address):
            cursor = (on or self.connection).execute(query.encode(), values or None)
            return cursor.fetchall() if cursor.description is not None else []

    @property
    def version(self) -> int:
        return self.connection.info.server_version // 10_000

    @property
    def joins_late(self) -> bool:
        """Whether a table that is added to the publication misses changes for a while."""
        return False

    @cached_property
    def identity(self) -> str:
        """A standby has its primary's."""
        [(system,)] = self.ask("SELECT system_identifier FROM pg_control_system()")
        return f"PostgreSQL {system}/{self.connection.info.dbname}"

    @cached_property
    def encrypted(self) -> bool:
        by_kerberos = "SELECT FROM pg_stat_get_activity(pg_backend_pid()) WHERE gss_enc"
        return self.connection.pgconn.ssl_in_use or self.ask(f"SELECT EXISTS ({by_kerberos})")[0][0]

    def now(self) -> Moment:
        [(ts, position)] = self.ask(f"SELECT {NOW}, {_POSITION}")
        return Moment(int(position), ts)

    def drained(self, streaming: Connection, waited: float, quiet: float) -> int | None:
        """Where the stream ends for now, if it holds all that had committed so many seconds ago.

        The log's end may lie further on, in records of no finished transaction that nothing hurries to disk.
        """
        found = self.ask(
            "SELECT sent_lsn - '0/0' FROM pg_stat_replication JOIN pg_stat_get_activity(%s) USING (pid), pg_settings "
            "WHERE wait_event ILIKE 'WalSenderWaitForWal' AND name = 'wal_writer_delay' AND 3 * setting::int < %s",
            streaming.info.backend_pid,
            1000 * waited,
        )
        return int(found[0][0]) if found else None

    def locked(self) -> set[int]:
        """The relations that not even SELECT can read now."""
        found = self.ask(
            "SELECT relation::int8 FROM pg_locks JOIN pg_database d ON d.oid = database "
            "WHERE datname = current_database() AND mode = 'AccessExclusiveLock' AND granted"
        )
        return {oid for (oid,) in found}

    def last_commit(self, slot: str, through: int, check: Check) -> Moment:
        """Of those that the slot would send, up to a position. Zeros if there is none."""
        end = f"'{show_lsn(through)}'"
        query = (
            "SELECT coalesce(max(encode(substr(data, 11, 16), 'hex')), '') FROM pg_logical_slot_peek_binary_changes("
            f"'{slot}', {end}, NULL, 'proto_version', '1', 'publication_names', '{PUBLICATION}') "
            f"WHERE get_byte(data, 0) = {COMMIT} AND lsn <= {end}"
        )
        with reporting_failures(self.address):
            [found] = run_patiently(self.connection, query, check)
        return Moment(int(found[:16], 16), int(found[16:], 16) + EPOCH) if found else Moment(0, 0)

    def writers(self) -> tuple[int, int]:
        """The oldest transaction id that may still be running, and the first that is not yet."""
        query = "SELECT pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8 FROM pg_current_snapshot() s"
        [(oldest, following)] = self.ask(query)
        return oldest, following

    def tables(self, oids: Sequence[int] | None = None, *, on: Connection | None = None) -> list[Table]:
        condition, values = ("true", []) if oids is None else ("c.oid = ANY (%s::oid[])", [list(oids)])
        query = f"SELECT described::text FROM ({describing(condition, yugabyte=self.yugabyte)}) found(described)"
        return [msgspec.json.decode(text, type=Table) for (text,) in self.ask(query, *values, on=on)]

    def bases(self, types: list[tuple[int, int]]) -> list[Base]:
        rows = self.ask(
            f"SELECT {BASE}::text FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY given(atttypid, atttypmod, place), "
            "LATERAL (SELECT atttypid, atttypmod, 0 AS attndims) a ORDER BY place",
            [type for type, _ in types],
            [modifier for _, modifier in types],
        )
        return [msgspec.json.decode(text, type=Base) if text else _UNKNOWN for (text,) in rows]

    def unreadable(self, oids: Sequence[int]) -> dict[int, str]:
        """The tables whose rows this user may not all read, with their names in SQL."""
        return dict(
            self.ask(
                "SELECT oid::int8, oid::regclass::text FROM pg_class WHERE oid = ANY (%s::oid[]) AND (NOT "
                "has_table_privilege(oid, 'SELECT') OR NOT has_schema_privilege(relnamespace, 'USAGE') "
                "OR row_security_active(oid))",
                list(oids),
            )
        )

    def publishes(self) -> bool | None:
        """Whether the publication sends all changes; None if there is none."""
        found = self.ask(f"SELECT {SENDS_ALL} FROM pg_publication p WHERE pubname = %s", PUBLICATION)
        return found[0][0] if found else None

    def has_triggers(self) -> bool:
        [(count, queued)] = self.ask(
            "SELECT count(*), EXISTS (SELECT FROM pg_publication p WHERE pubname = %s AND (puballtables OR EXISTS ("
            "SELECT FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid WHERE prpubid = p.oid "
            "AND relnamespace = to_regnamespace(%s) AND relname = %s))) "
            "FROM pg_event_trigger WHERE evtname = ANY (%s) AND evtenabled IN ('A', 'O')",
            PUBLICATION,
            *QUEUE,
            list(TRIGGERS.values()),
        )
        return bool(queued and count == len(TRIGGERS))

    def slots(self) -> dict[str, Slot]:
        """Ours, in this database."""
        rows = self.ask(
            f"SELECT slot_name, active, confirmed_flush_lsn::text, {self.slot_health} "
            "FROM pg_replication_slots s WHERE database = current_database() AND slot_name ~ %s",
            f"^{SLOT_PREFIX}[0-9a-f]{{16}}$",
        )
        return {
            name: Slot(name, active, parse_lsn(confirmed or "") or 0, bool(lost), held)
            for name, active, confirmed, lost, held in rows
        }

    def idle_slot(self, name: str, check: Check) -> Slot | None:
        deadline = time.monotonic() + _RELEASE_SECONDS
        while (slot := self.slots().get(name)) and slot.active:
            if time.monotonic() > deadline:
                raise Disconnected(
                    f"{self.address}: the slot {name} is in use, by a copy of this store or by a connection that the "
                    "server has not yet found dead. Stop that one, or wait."
                )
            check()
            time.sleep(0.02)
        return slot

    def drop_slot(self, name: str) -> None:
        self.ask("SELECT pg_drop_replication_slot(%s)", name)

    @contextmanager
    def reading(self, check: Check, slot: str | None = None, position: int = 0) -> Iterator[Reader]:
        """Create the slot and read from where it starts. With no name, read from now, which is past `position`."""
        kind = slot or f"{new_slot_name()} TEMPORARY"
        with closing(connect(self.address)) as connection:
            with closing(connect(self.address, replication=True)) as creating, reporting_failures(self.address):
                command = f"CREATE_REPLICATION_SLOT {kind} LOGICAL {self.plugin} EXPORT_SNAPSHOT"
                _, start, snapshot, _ = run_patiently(creating, command, check)
                begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '{snapshot}'"
                self.ask(begin, on=connection)
            [(start, ts)] = self.ask(f"SELECT %s::pg_lsn - '0/0', {NOW}", start)
            yield Reader(connection, Moment(int(start), ts))

    def require_setup(self) -> None:
        if self.version < OLDEST:
            raise SourceError(f"{self.address} is PostgreSQL {self.version}. cdckit needs {OLDEST} or later.")
        if not (publishes := self.publishes()):
            problem = "has no publication" if publishes is None else "does not send all changes in its publication"
            raise SourceError(
                f"{self.address} {problem} {PUBLICATION}. Run `cdckit setup` with its URL to see the SQL that it "
                "needs, and add --apply to run that."
            )


def new_slot_name() -> str:
    return SLOT_PREFIX + secrets.token_hex(8)
