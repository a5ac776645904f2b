"""Find out what a server's log will not show, so that it is refused or doubted, and never passed over."""

import re
from collections.abc import Collection

from cdckit.model.errors import SourceError
from cdckit.sources.dump.reader import ENGINES_WITHOUT_ROWS
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.facts import Facts
from cdckit.sources.mysql.statements import Routine
from cdckit.sources.mysql_server.connection import DENIED, Rows, error_code, quoted
from cdckit.sources.mysql_server.server import Server

_MERGE = "mrg_myisam"
_SEES_TRIGGERS = re.compile(r"GRANT (?:ALL PRIVILEGES|[A-Z_, ]*\bTRIGGER\b[A-Z_, ]*) ON (\*|`.+`)\.\* TO ")


def refuse_partial_log(server: Server, tables: set[TableName]) -> None:
    """A table whose changes are not logged would pass for a quiet one."""
    only, ignored = server.filters()
    for table in sorted(tables):
        if table.database not in only.split(",") if only else table.database in ignored.split(","):
            problem = f"the server does not log changes to {table}, because of binlog-do-db or binlog-ignore-db"
            raise SourceError(f"{server.address}: {problem}. Remove that option, or exclude the table.")
    recent = not server.dialect.mariadb and server.dialect.version >= 80026
    variable = "log_replica_updates" if recent else "log_slave_updates"
    if not server.ask(f"SELECT @@{variable}")[0][0] and _replicates(server, "REPLICA" if recent else "SLAVE"):
        problem = "this is a replica that does not log what it applies"
        raise SourceError(f"{server.address}: {problem}. Restart it with {variable}=ON, or capture its source.")


def _replicates(server: Server, word: str) -> bool:
    try:
        return any("Yes" in row[10:12] for row in server.ask(f"SHOW {word} STATUS"))
    except SourceError as error:
        if error_code(error) in DENIED:  # MariaDB asks for a privilege that capture does not need
            return False
        raise


def hiding_triggers(grants: Rows, databases: Collection[str]) -> set[str]:
    granted = {match[1].replace("\\", "") for (grant,) in grants if (match := _SEES_TRIGGERS.match(grant))}
    return {database for database in databases if granted.isdisjoint(("*", quoted(database)))}


def learn_limits(server: Server, facts: Facts, databases: Collection[str]) -> None:
    """`databases` are those whose triggers a snapshot is about to ask for."""
    facts.hidden_triggers -= set(databases)
    facts.hidden_triggers |= hiding_triggers(server.ask("SHOW GRANTS"), databases)
    listed = server.ask(
        "SELECT TABLE_SCHEMA, TABLE_NAME, IF(TABLE_TYPE = 'SEQUENCE', '', LOWER(ENGINE)) "
        "FROM information_schema.TABLES "
        f"WHERE TABLE_TYPE = 'SEQUENCE' OR LOWER(ENGINE) IN {('myisam', *sorted(ENGINES_WITHOUT_ROWS))}"
    )
    engines = {TableName(database, table): engine for database, table, engine in sorted(listed)}
    beneath = tuple(name for name, engine in engines.items() if engine == "myisam")
    facts.rowless = {name for name, engine in engines.items() if engine != "myisam"}
    merges = (Routine(name, beneath) for name, engine in engines.items() if engine == _MERGE)
    facts.routines = list(dict.fromkeys([*facts.routines, *merges]))
