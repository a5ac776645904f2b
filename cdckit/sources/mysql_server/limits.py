"""Find out what a server's log will not show, so that it is refused or doubted, and never passed over."""

import re

from cdckit.model.errors import SourceError
from cdckit.sources.dump.reader import ENGINES_WITHOUT_ROWS
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.facts import Facts, Insight
from cdckit.sources.mysql.merges import MERGE
from cdckit.sources.mysql.statements import Routine
from cdckit.sources.mysql_server.connection import DENIED, Rows, error_code
from cdckit.sources.mysql_server.server import Server
from cdckit.sources.mysql_server.snapshot.dictionary import SYSTEM_DATABASES

_GRANT = re.compile(r"GRANT ([A-Z_, ]+) ON (?:\*|`(.+)`)\.\* TO ")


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


def insight_from(grants: Rows) -> Insight:
    def scopes(privilege: str) -> set[str]:
        matches = filter(None, (_GRANT.match(grant) for (grant,) in grants))
        found = (match[2] or "*" for match in matches if {privilege, "ALL PRIVILEGES"} & set(match[1].split(", ")))
        return {database.replace("\\", "").replace("``", "`") for database in found}

    # The server's own databases take no triggers, and managed services write to them by statement.
    return Insight(frozenset({*scopes("TRIGGER"), *SYSTEM_DATABASES}), "*" in scopes("SELECT") & scopes("SHOW VIEW"))


def learn_limits(server: Server, facts: Facts) -> None:
    facts.insight = insight_from(server.ask("SHOW GRANTS"))
    facts.learn(server.routines())
    listed = server.ask(
        "SELECT TABLE_SCHEMA, TABLE_NAME, IF(TABLE_TYPE = 'SEQUENCE', '', LOWER(ENGINE)) "
        "FROM information_schema.TABLES "
        f"WHERE TABLE_TYPE = 'SEQUENCE' OR LOWER(ENGINE) IN {('myisam', *sorted(ENGINES_WITHOUT_ROWS))}"
    )
    engines = {TableName(database, table): engine for database, table, engine in sorted(listed)}
    beneath = tuple(name for name, engine in engines.items() if engine == "myisam")
    facts.rowless = {name for name, engine in engines.items() if engine != "myisam"}
    merges = [name for name, engine in engines.items() if engine == MERGE]
    facts.merges.update(merges)
    facts.routines = list(dict.fromkeys([*facts.routines, *(Routine(name, beneath) for name in merges)]))
