"""The statements that put back one row of a table. A row is a literal for each of the table's columns."""

from collections.abc import Mapping, Sequence

from cdckit.model.schema import Column
from cdckit.outputs.undo.dialect import Dialect, Touched

# In place of a literal. The first is for a cell that the change has no bearing on.
BLANK, UNKNOWN = "", "?"
SEPARATOR = "\x1f"  # between the literals of a row

Literals = Sequence[str]


class Lenient(str):
    """A statement with IGNORE, which would also cut any other value to fit. Each cut is one more warning."""

    warnings: int  # that are expected


class Statements:
    def __init__(self, dialect: Dialect, path: tuple[str, ...], columns: Sequence[Column], key: Sequence[int]) -> None:
        self._dialect, self._path, self._columns, self._key = dialect, path, columns, key
        self._table = dialect.table(path)
        self._names = [dialect.name(column.name) for column in columns]
        self._holds = [dialect.holds(column) for column in columns]
        self._writable = [index for index, column in enumerate(columns) if not column.native.generated]
        self._pinned = [index for index in self._writable if dialect.pins(columns[index])]
        self._finishes = [(index, finish) for index, c in enumerate(columns) if (finish := dialect.stored(c))]
        self._refused = [(index, refused) for index, c in enumerate(columns) if (refused := dialect.refuses(c))]
        # An equality on the key finds the row by its index. Only for text may that be less than exact.
        self._settled = {index for index in key if columns[index].type != "VARCHAR"}
        self._updated: set[int] = set()
        self._inserted = self._deleted = False

    def insert(self, row: Literals) -> str:
        self._inserted, row = True, self._finished(row)
        values = {index: row[index] for index in self._writable if row[index]}
        names = ", ".join([self._names[index] for index in values])
        into = f"INTO {self._table} ({names}){self._dialect.insert_option}"
        return self._writing("INSERT", f"{into} VALUES ({', '.join(values.values())})", values)

    def delete(self, row: Literals) -> str:
        self._deleted = True
        return f"DELETE FROM {self._table} {self._where(row, self._writable)}"

    def update(self, row: Literals, old: Literals, cells: Sequence[int]) -> str:
        self._updated.update(cells)
        names, old = self._names, self._finished(old)
        values = {index: old[index] for index in cells}
        assignments = [f"{names[index]} = {value}" for index, value in values.items()]
        assignments += [f"{names[index]} = {names[index]}" for index in self._pinned if index not in values]
        where = self._where(row, cells if self._key else self._writable)
        return self._writing("UPDATE", f"{self._table} SET {', '.join(assignments)} {where}", values)

    def add_to(self, touched: Touched) -> None:
        for columns, whole_rows in ((touched.gaining, self._inserted), (touched.losing, self._deleted)):
            if names := {c.name for index, c in enumerate(self._columns) if whole_rows or index in self._updated}:
                columns[self._path] = names

    def _where(self, row: Literals, guarded: Sequence[int]) -> str:
        row, names, holds = self._finished(row), self._names, self._holds
        tests = [f"{names[i]} IS NULL" if row[i] == "NULL" else f"{names[i]} = {row[i]}" for i in self._key]
        for index in guarded:
            if (value := row[index]) and value != UNKNOWN and index not in self._settled:
                tests.append(f"{names[index]} IS NULL" if value == "NULL" else value.join(holds[index]))
        return self._dialect.one_row(self._table, " AND ".join(tests), bool(self._key))

    def _finished(self, row: Literals) -> Literals:
        if not self._finishes:
            return row
        finished = list(row)
        for index, finish in self._finishes:
            if row[index] not in (BLANK, UNKNOWN):
                finished[index] = finish(row[index])
        return finished

    def _writing(self, verb: str, rest: str, values: Mapping[int, str]) -> str:
        count = self._refused and sum(values.get(index) in refused for index, refused in self._refused)
        if not count:
            return f"{verb} {rest}"
        statement = Lenient(f"{verb} IGNORE {rest}")
        statement.warnings = count
        return statement
