"""Check that a database can be captured, and say what mends each fault."""

from collections.abc import Iterator

from cdckit.model.checkup import Check, Checkup, Status
from cdckit.model.errors import SourceError
from cdckit.model.summary import some_of
from cdckit.sources.live.address import Address
from cdckit.sources.postgres.catalog import PUBLICATION, UNSENT_REMEDY, Table
from cdckit.sources.postgres.connections import connect, quoted
from cdckit.sources.postgres.server import OLDEST, Server, Slot
from cdckit.sources.postgres.yugabyte import server_at

OK, WARNING, FAILED = Status.OK, Status.WARNING, Status.FAILED

_MUCH_LOG = 1 << 30
_RESTART = "  -- then restart the server"


def doctor(address: Address) -> Checkup:
    checks: list[Check] = []
    try:
        with server_at(address) as server:
            checks.extend(_checks(server))
    except SourceError as error:
        checks.append(Check("connection", FAILED, str(error)))
    return Checkup(str(address), checks)


def _check(name: str, passed: bool, found: str, fix: str = "", otherwise: Status = FAILED) -> Check:
    return Check(name, OK if passed else otherwise, found, fix)


def _checks(server: Server) -> Iterator[Check]:
    link, setup = server.connection.info, f"cdckit setup {server.address} --apply"
    yield _check(
        "version", server.version >= OLDEST, f"{link.parameter_status('server_version')}", "Upgrade the server."
    )
    if server.version < OLDEST:
        return
    if not server.yugabyte:
        yield from _settings(server)
    try:
        connect(server.address, replication=True).close()
        yield Check("replication", OK, f"{link.user} may open a replication connection")
    except SourceError as error:
        yield Check("replication", FAILED, str(error), f"ALTER ROLE {quoted(link.user)} REPLICATION;")
    publishes, triggered = server.publishes(), server.has_triggers()
    found = {None: "is missing", False: "does not send every change under its own table", True: "sends every change"}
    yield _check("publication", bool(publishes), f"{PUBLICATION} {found[publishes]}", setup)
    state = "in place" if triggered else "missing or disabled, so any change to a table counts as a rewrite"
    yield _check("DDL triggers", triggered, state, setup, WARNING)
    yield from _tables(server, server.tables(), setup if publishes else "")
    yield from (_slot(slot) for slot in server.slots().values())


def _settings(server: Server) -> Iterator[Check]:
    names = ["wal_level", "max_replication_slots", "max_wal_senders", "max_slot_wal_keep_size"]
    query = "SELECT name, current_setting(name) FROM unnest(%s::text[]) name"
    settings = dict(server.ask(query, [*names, "synchronous_standby_names"]))
    level = settings["wal_level"]
    yield _check("wal_level", level == "logical", level, f"ALTER SYSTEM SET wal_level = logical;{_RESTART}")
    needed = 1 if server.slots() else 2  # a later snapshot takes a second slot for a moment
    for name, view in (("max_replication_slots", "pg_replication_slots"), ("max_wal_senders", "pg_stat_replication")):
        [(used,)], most = server.ask(f"SELECT count(*) FROM {view}"), int(settings[name])
        fix = f"ALTER SYSTEM SET {name} = {used + 4};{_RESTART}"
        yield _check(name, most - used >= needed, f"{used} of {most} in use", fix)
    kept = settings["max_slot_wal_keep_size"]
    found = "unlimited, so a stopped capture lets the server's disk fill" if kept == "-1" else kept
    fix = "ALTER SYSTEM SET max_slot_wal_keep_size = '20GB'; SELECT pg_reload_conf();"
    yield _check("max_slot_wal_keep_size", kept != "-1", found, fix, WARNING)
    if "*" in settings["synchronous_standby_names"]:
        found, fix = "* would let a capture count as a synchronous standby", "Name the standbys in it."
        yield Check("synchronous_standby_names", WARNING, found, fix)


def _tables(server: Server, tables: list[Table], setup: str) -> Iterator[Check]:
    fit, user = [table for table in tables if not table.unfit], quoted(server.connection.info.user)
    for table in tables:
        if table.obstacle and table.published and not table.unlogged:
            yield Check(table.full_name, FAILED, f"is published, but {table.obstacle[0]}", table.obstacle[1])
        elif table.obstacle:
            yield Check(table.full_name, WARNING, f"left out: {table.obstacle[0]}", table.obstacle[1])
        elif table.unsent:
            found = f"generated columns are not sent, so `as_of` raises: {some_of(table.unsent)}"
            yield Check(table.full_name, WARNING, found, UNSENT_REMEDY)
    if setup:
        missing = [table.full_name for table in fit if not table.published]
        found = f"not published: {some_of(missing)}" if missing else f"{len(fit):,} published"
        yield _check("tables", not missing, found, setup, WARNING)
    closed = server.unreadable([table.oid for table in fit])
    schemas = sorted({quoted(table.schema) for table in fit if table.oid in closed})
    grants = [
        f"GRANT USAGE ON SCHEMA {s} TO {user}; GRANT SELECT ON ALL TABLES IN SCHEMA {s} TO {user};" for s in schemas
    ]
    if closed and server.ask(
        "SELECT 1 FROM pg_class WHERE oid = ANY (%s::oid[]) AND row_security_active(oid)", [*closed]
    ):
        grants.append(f"ALTER ROLE {user} BYPASSRLS;")
    found = f"cannot read every row of {some_of(closed.values())}" if closed else "can read every table"
    yield _check("SELECT", not closed, found, "\n".join(grants))


def _slot(slot: Slot) -> Check:
    name, use = f"slot {slot.name}", "in use" if slot.active else "idle"
    if slot.lost:
        return Check(name, WARNING, "has lost its WAL", "The next capture records a gap and takes a new snapshot.")
    if slot.held_bytes is None:
        return Check(name, OK, use)
    fix = f"Run its capture or, if that store is gone: SELECT pg_drop_replication_slot('{slot.name}');"
    found = f"{use}, holds back {slot.held_bytes / 1e6:,.1f} MB of WAL"
    return _check(name, slot.held_bytes < _MUCH_LOG, found, fix, WARNING)
