"""Seeded inserts, updates and deletes. Python picks the rows, and stored procedures make the values."""

import itertools
import random
from collections.abc import Iterator

import pymysql

from benchmarks.tables import DATABASE, Table, vocabulary

OPERATIONS = {"insert": 55, "update": 38, "delete": 7}
STATEMENT_ROWS = 50_000
MICROSECONDS_PER_ROW = 20_000
SMALL = range(1, 6)


class Traffic:
    """Writes to fresh tables. Deletes take the oldest rows, so the live ids of a table are always one range."""

    def __init__(self, connection: pymysql.Connection, tables: tuple[Table, ...]) -> None:
        self.rows = 0
        self.transactions = 0
        self._cursor = connection.cursor()
        self._tables = tables
        self._weights = list(itertools.accumulate(table.weight for table in tables))
        self._live = {table.name: range(1, 1) for table in tables}
        self._rng = random.Random(0)
        self._create()

    def commit(self, sizes: range, count: int) -> None:
        """Commit `count` transactions, each of a number of rows drawn from `sizes`."""
        statements = []
        for _ in range(count):
            statements += ["BEGIN", *self._transaction(self._rng.choice(sizes)), "COMMIT"]
        self._run(*statements)
        self.transactions += count

    def _transaction(self, rows: int) -> Iterator[str]:
        while rows:
            size = self._rng.randint(1, rows) if rows in SMALL else min(rows, STATEMENT_ROWS)
            yield self._statement(size)
            self.rows += size
            rows -= size

    def _statement(self, size: int) -> str:
        name = self._rng.choices(self._tables, cum_weights=self._weights)[0].name
        live = self._live[name]
        operation = self._rng.choices(list(OPERATIONS), list(OPERATIONS.values()))[0] if len(live) >= size else "insert"
        if operation == "insert":
            first = live.stop
            self._live[name] = range(live.start, live.stop + size)
        elif operation == "delete":
            first = live.start
            self._live[name] = live[size:]
        else:
            first = live.stop - size - int((len(live) - size) * self._rng.random() ** 3)  # mostly recent rows
        return f"CALL {operation}_{name}({first}, {size}, {self.rows * MICROSECONDS_PER_ROW})"

    def _create(self) -> None:
        self._run(f"CREATE DATABASE {DATABASE}", f"USE {DATABASE}", *map(_create_table, self._tables))
        self._run(
            "SET sql_log_bin = 0, time_zone = '+00:00', rand_seed1 = 123456789, rand_seed2 = 987654321",
            f"SET cte_max_recursion_depth = {STATEMENT_ROWS}, @words = _latin1'{vocabulary()}'",
            "CREATE TABLE numbers (n INT PRIMARY KEY)",
            "INSERT INTO numbers WITH RECURSIVE up (n) AS"
            f" (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n + 1 < {STATEMENT_ROWS}) SELECT n FROM up",
            *(procedure for table in self._tables for procedure in _procedures(table)),
            "SET sql_log_bin = 1",
        )

    def _run(self, *statements: str) -> None:
        self._cursor.execute(";".join(statements))
        while self._cursor.nextset():
            pass


def _create_table(table: Table) -> str:
    return f"CREATE TABLE {table.name} ({', '.join(f'{column.name} {column.type}' for column in table.columns)})"


def _procedures(table: Table) -> Iterator[str]:
    values = ", ".join(_at_row(column.inserted, "n") for column in table.columns)
    names = ", ".join(column.name for column in table.columns)
    chosen = "id >= first_id AND id < first_id + size"
    bodies = {
        "insert": f"INSERT INTO {table.name} ({names}) SELECT {values} FROM numbers WHERE n < size",
        "update": f"UPDATE {table.name} SET {assignments(table, 'id - first_id')} WHERE {chosen}",
        "delete": f"DELETE FROM {table.name} WHERE {chosen}",
    }
    for operation, body in bodies.items():
        yield f"CREATE PROCEDURE {operation}_{table.name} (first_id BIGINT, size INT, clock BIGINT) {body}"


def assignments(table: Table, index: str) -> str:
    """The SET list of an update, in which `index` numbers the rows."""
    return ", ".join(f"{column.name} = {_at_row(column.updated, index)}" for column in table.columns if column.updated)


def _at_row(expression: str, index: str) -> str:
    elapsed = f"clock + FLOOR(({index} + RAND()) * {MICROSECONDS_PER_ROW})"
    moment = f"(TIMESTAMP '2026-03-02 00:00:00' + INTERVAL {elapsed} MICROSECOND)"
    return expression.replace("moment", moment).replace("row_id", f"(first_id + {index})")
