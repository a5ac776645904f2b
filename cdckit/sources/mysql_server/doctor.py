"""Check a MySQL or MariaDB server's settings, and try each thing that capture needs of the account."""

import ipaddress
import struct
from collections.abc import Callable, Iterator
from contextlib import closing

import pymysql
from pymysql import Connection
from pymysql.constants import COMMAND

from cdckit.model.checkup import Check, Checkup, Status
from cdckit.model.errors import SourceError
from cdckit.model.summary import some_of
from cdckit.sources.live.address import Address
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.members import BEYOND_UTF8MB3
from cdckit.sources.mysql_server.connection import (
    DENIED,
    ask,
    connect,
    error_code,
    quoted,
    reporting,
    server_session,
    status_statement,
)
from cdckit.sources.mysql_server.limits import insight_from
from cdckit.sources.mysql_server.settings import Settings
from cdckit.sources.mysql_server.snapshot.dictionary import list_tables, within
from cdckit.sources.mysql_server.snapshot.watchdog import touch

_DAY = 86_400
_CONNECTIONS = 6  # that a capture may have open at once
_MOST_STATEMENTS = 10
_NOWHERE = "cdckit: no such name"  # the server checks a privilege before it looks for the table, so nothing is locked
_DUMP_AND_END = 1
_GTID_STEPS = (
    *(("enforce_gtid_consistency", value) for value in ("WARN", "ON")),
    *(("gtid_mode", value) for value in ("OFF_PERMISSIVE", "ON_PERMISSIVE", "ON")),
)


def doctor(address: Address) -> Checkup:
    checks: list[Check] = []
    try:
        with closing(connect(address)) as connection, reporting(address):
            examination = _Examination(connection, address)
            for part in (examination.link, examination.log, examination.grants, examination.tables):
                checks += part()
    except SourceError as error:
        checks.append(Check("connection", Status.FAILED, str(error).removeprefix(f"{address}: ")))
    return Checkup(str(address), checks)


def _check(name: str, good: object, found: str, harm: str, fix: str, otherwise: Status = Status.FAILED) -> Check:
    return Check(name, Status.OK, found) if good else Check(name, otherwise, f"{found}: {harm}", fix)


def _at_startup(*options: str) -> str:
    return "\n".join(["# In the server's option file, under [mysqld]; then restart it:", *options])


def _refused(action: Callable[[], object]) -> int:
    """The error's number, if it is for want of a privilege."""
    try:
        action()
    except pymysql.Error as error:
        return error_code(error) if error_code(error) in DENIED | {1045} else 0
    return 0


class _Examination:
    def __init__(self, connection: Connection, address: Address) -> None:
        self._connection, self._address, self._server = connection, address, server_session(connection)
        ask(connection, "SET SESSION sql_mode = '', lock_wait_timeout = 1")
        self._settings: dict[str, str] = dict(ask(connection, "SHOW GLOBAL VARIABLES"))
        user, _, host = ask(connection, "SELECT CURRENT_USER()")[0][0].rpartition("@")
        self._account = f"{quoted(user)}@{quoted(host)}"
        self._engines = list_tables(connection, address, lambda name: True)
        self._databases = [address.path] if address.path else sorted({name.database for name in self._engines})

    def _refuses(self, sql: str) -> int:
        return _refused(lambda: ask(self._connection, sql))

    def _set(self, name: str, value: object) -> str:
        if self._server.mariadb or self._server.version < 80000:
            return f"SET GLOBAL {name} = {value};  -- and in the option file, or a restart undoes it"
        return f"SET PERSIST {name} = {value};"

    def _setting(self, name: str, wanted: str, harm: str, otherwise: Status = Status.FAILED) -> Check:
        value = self._settings[name]
        return _check(name, value == wanted, value, harm, self._set(name, wanted), otherwise)

    def _grant(self, privilege: str, databases: list[str] | None = None) -> str:
        scopes = map(quoted, databases[:_MOST_STATEMENTS]) if databases else "*"
        return "\n".join(f"GRANT {privilege} ON {scope}.* TO {self._account};" for scope in scopes)

    def link(self) -> Iterator[Check]:
        recent = self._server.version >= (100200 if self._server.mariadb else 50700)
        upgrade = "Upgrade to MySQL 5.7, MariaDB 10.2 or later."
        yield _check("server", recent, f"{self._settings['version']}, as {self._account}", "it is too old", upgrade)
        version = ask(self._connection, "SHOW SESSION STATUS LIKE 'Ssl_version'")[0][1]
        verified = bool(version) and Settings.of(self._address).tls_mode.startswith("VERIFY")
        found = f"{version}, certificate {'verified' if verified else 'not verified'}" if version else "off"
        local = (
            self._connection.unix_socket or ipaddress.ip_address(self._connection._sock.getpeername()[0]).is_loopback
        )
        fix = "Add ?ssl-mode=VERIFY_IDENTITY&ssl-ca=FILE to the URL, with TLS set up on the server."
        harm = "others on the network could read or change the rows"
        yield _check("TLS", verified or local, found + ", on this machine" * bool(local), harm, fix, Status.WARNING)
        limit = int(ask(self._connection, "SELECT @@session.max_user_connections")[0][0])
        fix = f"ALTER USER {self._account} WITH MAX_USER_CONNECTIONS {2 * _CONNECTIONS};"
        found = f"at most {limit}" if limit else "no limit"
        yield _check("connections", not 0 < limit < _CONNECTIONS, found, f"a snapshot takes {_CONNECTIONS}", fix)

    def log(self) -> Iterator[Check]:
        settings, warning = self._settings, Status.WARNING
        fix = _at_startup("log_bin = binlog", *["server_id = 1"] * (settings["server_id"] == "0"))
        yield _check("log_bin", settings["log_bin"] == "ON", settings["log_bin"], "there is no log to read", fix)
        yield self._setting("binlog_format", "ROW", "a write logged as a statement leaves its table's rows unknown")
        yield self._setting("binlog_row_image", "FULL", "old values are not logged, which limits undo", warning)
        yield self._setting("sync_binlog", "1", "a power cut can leave changes in the tables and not the log", warning)
        if "gtid_mode" in settings:
            mode = settings["gtid_mode"]
            steps = _GTID_STEPS[_GTID_STEPS.index(("gtid_mode", mode)) + 1 :] if mode != "OFF" else _GTID_STEPS
            order = "-- Each on every server before the next, once the replicas have caught up:"
            fix = "\n".join([order, *(self._set(*step) for step in steps)])
            yield _check("gtid_mode", mode == "ON", mode, "capture cannot follow a failover", fix, warning)
        yield self._retention()
        if settings["log_bin"] == "ON" and not self._refuses(status := status_statement(self._connection)):
            only, ignored = (set(names.split(",")) - {""} for names in ask(self._connection, status)[0][2:4])
            unlogged = set(self._databases) - only if only else ignored.intersection(self._databases)
            fix = "# Take binlog-do-db and binlog-ignore-db out of the server's option file; then restart it."
            found = f"leave out {some_of(unlogged)}" if unlogged else "none in the way"
            yield _check("binlog filters", not unlogged, found, "those changes are not logged", fix)
        word = "replica" if "log_replica_updates" in settings else "slave"
        if not self._refuses(status := f"SHOW {word} STATUS") and ask(self._connection, status):
            name, harm = f"log_{word}_updates", "this replica does not log what it applies"
            yield _check(name, settings[name] == "ON", settings[name], harm, _at_startup(f"{name} = ON"))

    def _retention(self) -> Check:
        seconds = int(self._settings.get("binlog_expire_logs_seconds", 0))
        seconds = seconds or int(float(self._settings.get("expire_logs_days", 0)) * _DAY)
        if self._settings.get("binlog_expire_logs_auto_purge") == "OFF":
            seconds = 0
        found = f"{seconds / 3600:,.4g} hours" if seconds else "until purged by hand, or by a managed service"
        harm = "a capture that is down for longer has a gap"
        fix = self._set("binlog_expire_logs_seconds", 7 * _DAY)  # servers without it count in whole days
        return _check("retention", not 0 < seconds < _DAY, found, harm, fix, Status.WARNING)

    def grants(self) -> Iterator[Check]:
        for privilege, refused, harm in (
            ("REPLICATION CLIENT", self._refuses(status_statement(self._connection)), "the log's position is hidden"),
            ("REPLICATION SLAVE", _refused(self._ask_for_log), "the log cannot be read"),
        ):
            yield _check(privilege, not refused, "missing" if refused else "granted", harm, self._grant(privilege))
        whole = not self._refuses(touch(TableName(self._address.path or _NOWHERE, _NOWHERE)))
        closed = [] if whole else [str(name) for name in self._engines if self._refuses(touch(name))]
        fix = self._grant("SELECT", [self._address.path] if self._address.path else None)
        if closed or not (whole or self._engines):
            yield Check("SELECT", Status.FAILED, f"missing on {some_of(closed) or 'every table'}: no snapshot", fix)
        else:
            found = "granted" if whole else f"granted on {len(self._engines):,} tables"
            yield _check("SELECT", whole, found, "any other can have no snapshot", fix, Status.WARNING)
        locks = {database: f"LOCK TABLES {quoted(TableName(database, _NOWHERE))} READ" for database in self._databases}
        lacking = [database for database, sql in locks.items() if self._refuses(sql) == 1044]
        needed = [
            str(name) for name, engine in self._engines.items() if engine != "innodb" and name.database in lacking
        ]
        harm = f"{some_of(needed)} can have no snapshot" if needed else "a snapshot must wait for a pause in commits"
        good = not lacking or (self._server.mariadb and not needed)
        found = "granted" if not lacking else "not needed" if good else "missing"
        fix = self._grant("LOCK TABLES", lacking)
        yield _check("LOCK TABLES", good, found, harm, fix, Status.FAILED if needed else Status.WARNING)
        insight = insight_from(ask(self._connection, "SHOW GRANTS"))
        granted = insight.bodies and insight.sees_triggers("*")
        good = granted or self._settings["binlog_format"] == "ROW"
        found = "granted" if granted else "not needed while every session logs rows" if good else "missing"
        harm = "a write logged as a statement may have fired a trigger in any database, so every table is read again"
        yield _check("TRIGGER", good, found, harm, self._grant("SELECT, SHOW VIEW, TRIGGER"), Status.WARNING)

    def _ask_for_log(self) -> None:
        """Under server id 0, which disturbs no replica. Any answer but a refusal will do."""
        with closing(connect(self._address)) as connection:
            connection._execute_command(COMMAND.COM_BINLOG_DUMP, struct.pack("<IHI", 4, _DUMP_AND_END, 0))
            connection._read_packet()

    def tables(self) -> Iterator[Check]:
        database = self._address.path
        exists = not database or database in {name for (name,) in ask(self._connection, "SHOW DATABASES")}
        found = f"{len(self._engines):,} in sight" if exists else f"no database {database} is in sight"
        yield _check("tables", exists, found, "there is nothing to capture", "Check the database's name in the URL.")
        others = [name for name, engine in self._engines.items() if engine != "innodb"]
        found = f"not InnoDB in {some_of(map(str, others))}" if others else "InnoDB"
        harm = "a snapshot gives way to each write, so a large and busy table may never get one"
        fix = "\n".join(f"ALTER TABLE {quoted(name)} ENGINE = InnoDB;" for name in others[:_MOST_STATEMENTS])
        yield _check("engines", not others, found, harm, fix, Status.WARNING)
        labelled = ask(
            self._connection,
            "SELECT CONCAT_WS('.', TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME) FROM information_schema.COLUMNS "
            f"WHERE DATA_TYPE IN ('enum', 'set') AND CHARACTER_SET_NAME IN {tuple(sorted(BEYOND_UTF8MB3))} "
            f"AND COLUMN_TYPE LIKE '%?%' AND {within('TABLE_SCHEMA', self._address, self._connection)}",
        )
        if labelled and "binlog_row_metadata" in self._settings:
            harm = f"a `?` among the members of {some_of(name for (name,) in labelled)} may stand for an emoji"
            yield self._setting(
                "binlog_row_metadata",
                "FULL",
                f"{harm}, and only FULL spares the snapshot that finds out",
                Status.WARNING,
            )
