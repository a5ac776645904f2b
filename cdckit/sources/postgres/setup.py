"""Prepare a database for capture, or undo that."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cdckit.model.errors import BadQuery, SourceError
from cdckit.model.grid import printable
from cdckit.model.summary import some_of
from cdckit.sources.live.address import Address
from cdckit.sources.postgres import triggers
from cdckit.sources.postgres.catalog import PUBLICATION, QUEUE, Table
from cdckit.sources.postgres.connections import Refused, quoted
from cdckit.sources.postgres.server import OLDEST, Server
from cdckit.sources.postgres.yugabyte import server_at

_NOT_ALLOWED = "42501"


@dataclass(repr=False)
class Setup:
    """The statements that prepare a database or undo that, and whether they were run."""

    statements: list[str]
    title: str
    left_out: dict[str, str] = field(default_factory=dict)  # by table, the statement that lets it be published
    notes: list[str] = field(default_factory=list)
    applied: bool = False

    @property
    def sql(self) -> str:
        comments = "".join(f"-- {printable(line)}\n" for line in (self.title, *self.notes))
        return comments + "".join(f"{statement};\n" for statement in self.statements)

    def __repr__(self) -> str:
        return "\n".join(map(printable, (self.title, *self.notes))) if self.applied else self.sql.rstrip()


def setup(address: Address, *, apply: bool, remove: bool) -> Setup:
    with server_at(address) as server:
        if server.version < OLDEST:
            raise SourceError(f"{address} is PostgreSQL {server.version}. cdckit needs {OLDEST} or later.")
        plan = _removal(server) if remove else _installation(server, apply=apply)
        if apply or remove:
            _run(server, plan)
        else:
            plan.title = f"This prepares {address} for capture. Run it as a superuser, or add --apply."
        return plan


def _installation(server: Server, *, apply: bool) -> Setup:
    tables, yugabyte = server.tables(), server.yugabyte
    members = server.ask(
        "SELECT puballtables, array(SELECT prrelid::int8 FROM pg_publication_rel WHERE prpubid = p.oid) "
        "FROM pg_publication p WHERE pubname = %s",
        PUBLICATION,
    )
    if members and members[0][0]:
        raise BadQuery(
            f"{server.address} has a publication {PUBLICATION} FOR ALL TABLES. Drop it, then run this again."
        )
    fit = [table for table in tables if not table.unfit]
    plain = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
    options = ", ".join([plain] * (not yugabyte) + ["publish_generated_columns = stored"] * (server.version >= 18))
    listed = ",\n  ".join([".".join(QUEUE), *(f"ONLY {quoted(table.schema, table.name)}" for table in fit)])
    if members:  # entries that stay keep their ids, so a capture under way loses nothing
        publishing = [f"ALTER PUBLICATION {PUBLICATION} SET TABLE\n  {listed}"]
        publishing += [f"ALTER PUBLICATION {PUBLICATION} SET ({options})"] * bool(options)
    else:
        publishing = [f"CREATE PUBLICATION {PUBLICATION} FOR TABLE\n  {listed}" + (options and f"\nWITH ({options})")]
    statements = [*triggers.disarming(), *_schema(server), *triggers.installing(yugabyte=yugabyte), *publishing]
    statements += [*triggers.arming(yugabyte=yugabyte), triggers.RECONSIDERING]
    title = f"{server.address} is set up, with {len(fit):,} table{'s' * (len(fit) != 1)} published."
    plan = Setup(_together(server, statements), title)
    _name_left_out(plan, tables)
    if names := _catch_alls(server):
        danger = (
            f"The publication {some_of(names)} is FOR ALL TABLES and will carry {'.'.join(QUEUE)} too. "
            "A subscription stops at a table that it lacks, so create that one on each subscriber first."
        )
        if apply:
            raise BadQuery(f"{server.address}: {danger} Then run the SQL that `cdckit setup` prints without --apply.")
        plan.notes.append(danger)
    return plan


def _catch_alls(server: Server) -> list[str]:
    """The publications that would gain the queue."""
    query = "SELECT pubname FROM pg_publication WHERE puballtables AND to_regclass(%s) IS NULL"
    return [name for (name,) in server.ask(query, ".".join(QUEUE))]


def _schema(server: Server) -> list[str]:
    """The triggers run its functions with their installer's rights, so nobody else may own it."""
    owners = server.ask(
        "SELECT rolname, rolsuper OR rolname = current_user FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner "
        "WHERE nspname = %s",
        QUEUE[0],
    )
    if owners and not owners[0][1]:
        raise BadQuery(f"{server.address} has a schema {QUEUE[0]} of {owners[0][0]}. Rename it, then run this again.")
    return [] if owners else [f"CREATE SCHEMA {QUEUE[0]}"]


def _name_left_out(plan: Setup, tables: Iterable[Table]) -> None:
    for table in tables:
        if obstacle := table.obstacle:
            plan.left_out[table.full_name] = obstacle[1]
            plan.notes.append(f"Left out {table.full_name}: {obstacle[0]}. Fix: {obstacle[1]}")


def _removal(server: Server) -> Setup:
    slots = [name for name in server.slots() if _is_released(server, name)]
    statements = [*triggers.disarming(), f"DROP PUBLICATION IF EXISTS {PUBLICATION}", *triggers.removing()]
    dropping = [f"SELECT pg_drop_replication_slot('{name}')" for name in slots]
    title = f"Removed the triggers, the queue, the publication and {len(slots)} slot{'s' * (len(slots) != 1)}"
    return Setup([*_together(server, statements), *dropping], f"{title} from {server.address}.")


def _is_released(server: Server, name: str) -> bool:
    try:
        return server.idle_slot(name, lambda: None) is not None
    except SourceError:
        raise SourceError(f"{server.address}: a capture is reading the slot {name}. Stop it first.") from None


def _together(server: Server, statements: list[str]) -> list[str]:
    """YugabyteDB's DDL commits statement by statement."""
    return statements if server.yugabyte else ["BEGIN", *statements, "COMMIT"]


def _run(server: Server, plan: Setup) -> None:
    try:
        for statement in plan.statements:
            server.ask(statement)
    except Refused as error:
        if error.state != _NOT_ALLOWED:
            raise
        raise SourceError(
            f"{server.address}: {error.said}. Event triggers take a superuser: give the URL of one, or have one run "
            "the SQL that `cdckit setup` prints."
        ) from None
    plan.applied = True
