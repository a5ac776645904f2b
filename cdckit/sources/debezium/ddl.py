"""MySQL's schema-change topic: what each statement did to each table."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from cdckit.model.schema import Inherited
from cdckit.sources.debezium.positions import Places
from cdckit.sources.debezium.types import declared_by_mysql
from cdckit.sources.feeds.arrays import Mask
from cdckit.sources.feeds.declared import Declared
from cdckit.sources.feeds.messages import Feed, Notice, Statement
from cdckit.sources.feeds.nodes import Json, Malformed
from cdckit.sources.mysql import statements as sql
from cdckit.sources.mysql.alter import Mismatch, alter, create
from cdckit.sources.mysql.clauses import ChangeColumn, MoveRows, RenameColumn
from cdckit.sources.mysql.definitions import Session, TableDefinition
from cdckit.sources.mysql.facts import without_queried_values
from cdckit.sources.mysql.grammar import parse

_STRICT = 1 << 22  # the topic does not give sql_mode; this is the default, under which ALTER refuses to lose data

Origins = dict[str, tuple[str | None, Inherited]]  # by column: its name before, and what old rows hold


@dataclass(frozen=True)
class Effect:
    """What became of the table that bears a name."""

    statement: Statement
    kind: str  # as in a SchemaChange, "describe" for what a snapshot states, or "leave"
    declared: Declared | None = None
    origins: Origins = field(default_factory=dict)
    formerly: str | None = None  # the name that it had
    lost: str | None = None  # why rows may have changed with no event


def notices(feed: Feed, records: Json, places: Places, made_up: Mask) -> Iterator[Notice]:
    for row in range(len(records)):
        record = records.load(row)
        try:
            changes = [change for change in record.get("tableChanges") or () if change.get("table")]
            shapes = tuple(
                (change["id"].split(",")[0].replace('"', ""), _as_sql(change["table"])) for change in changes
            )
            text = without_queried_values(str(record["ddl"] or ""), Session())
            about = {"sql": text, "database": record.get("databaseName") or "", "shapes": shapes}
        except (KeyError, TypeError, AttributeError):
            raise Malformed("its `tableChanges` do not describe a table", records.arrivals[row]) from None
        yield Notice(feed, None, places.statement(row, made_up=bool(made_up[row]), **about))


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _as_sql(table: dict[str, Any]) -> str:
    items = []
    for column in table["columns"]:
        name = column["typeName"].upper().partition(" UNSIGNED")[0]
        sizes = [str(size) for size in (column.get("length"), column.get("scale")) if size is not None]
        sized = name in ("DECIMAL", "NUMERIC", "DEC", "FIXED", "BIT", "DATETIME", "TIMESTAMP", "TIME") or (
            "CHAR" in name or "BINARY" in name
        )
        arguments = (column.get("enumValues") or ["''"]) if name in ("ENUM", "SET") else sizes if sized else []
        type = (
            name
            + (f"({','.join(arguments)})" if arguments else "")
            + " UNSIGNED" * (name != column["typeName"].upper())
        )
        default = column.get("defaultValueExpression")
        if column.get("generated") or column.get("autoIncremented") or (default and "TIME" in name):
            type += " DEFAULT (rand())"  # stands for any value that only the server knows
        elif default is not None:
            type += " DEFAULT '" + str(default).replace("\\", "\\\\").replace("'", "''") + "'"
        items.append(f"{_quoted(column['name'])} {type}{'' if column.get('optional') else ' NOT NULL'}")
    if key := table.get("primaryKeyColumnNames"):
        items.append(f"PRIMARY KEY ({', '.join(map(_quoted, key))})")
    return f"CREATE TABLE t ({', '.join(items)})"


def effects(statements: Iterable[Statement], captured: Collection[str]) -> dict[str, list[Effect]]:
    """By table name, in order, with at most one for each position."""
    tables: dict[str, TableDefinition] = {}
    found: dict[str, list[Effect]] = {}
    for _, records in groupby(sorted(statements, key=lambda statement: statement.mark), lambda s: s.mark):
        batch = _Batch(tables, captured)
        for statement in records:
            batch.run(statement)
        for name, effect in batch.effects.items():
            found.setdefault(name, []).append(effect)
    return found


class _Batch:
    """The records of one position. A statement on several tables makes a record for each."""

    def __init__(self, tables: dict[str, TableDefinition], captured: Collection[str]) -> None:
        self._tables, self._captured, self._done = tables, captured, set[tuple[str, str]]()
        self.effects: dict[str, Effect] = {}

    def run(self, record: Statement) -> None:
        session = Session(record.database, sql_mode=_STRICT)
        statement = parse(record.sql or "", session)
        if (record.database, record.sql or "") not in self._done:
            self._done.add((record.database, record.sql or ""))
            try:
                self._apply(record, statement, session)
            except Mismatch:
                self._tables.pop(str(statement.tables[0]) if statement else "", None)
        for name, text in record.shapes:
            if name not in self._tables or isinstance(statement, sql.Unreadable):
                self._describe(record, name, parse(text, session), statement, session)
        if isinstance(statement, sql.AlterTable):  # rows move whether or not the table's definition is known
            for cause in (clause.cause for clause in statement.clauses if isinstance(clause, MoveRows)):
                for name in map(str, statement.tables):
                    if name not in self.effects:
                        self._note(record, name, "alter")
                    self.effects[name] = replace(self.effects[name], lost=cause)

    def _note(self, record: Statement, name: str, kind: str, **more: Any) -> None:
        if record.made_up and kind == "drop":
            return
        declared = declared_by_mysql(self._tables[name]) if name in self._tables else None
        self.effects[name] = Effect(record, "describe" if record.made_up else kind, declared, **more)

    def _apply(self, record: Statement, statement: sql.Statement | None, session: Session) -> None:
        match statement:
            case sql.CreateTable(name) if not (statement.if_not_exists and str(name) in self._tables):
                if statement.like is None and not statement.from_select:
                    self._tables[str(name)] = create(statement, session, None, None)
                    self._note(record, str(name), "alter" if statement.if_not_exists else "create")
            case sql.AlterTable(name):
                more: dict[str, Any] = {}
                if old := self._tables.get(str(name)):
                    altered = alter(old, statement, session)
                    self._tables[str(name)], more["lost"] = altered.table, altered.lost
                    more["origins"] = {
                        column.name: (None if index is None else old.columns[index].name, inherited)
                        for column, (index, inherited) in zip(altered.table.columns, altered.origins, strict=True)
                    }
                    self._note(record, str(name), "alter", **more)
                if statement.new_name:
                    self._rename(record, str(name), str(statement.new_name))
            case sql.RenameTables(pairs):
                for old_name, new_name in pairs:
                    self._rename(record, str(old_name), str(new_name))
            case sql.Truncate(name):
                self._note(record, str(name), "truncate")
            case sql.DropTables() | sql.DropDatabase():
                prefix = f"{statement.name}." if isinstance(statement, sql.DropDatabase) else "\0"
                within = [name for name in (*self._tables, *self._captured) if name.startswith(prefix)]
                for dropped in [*map(str, statement.tables), *within]:
                    self._tables.pop(dropped, None)
                    self._note(record, dropped, "drop")

    def _rename(self, record: Statement, old: str, new: str) -> None:
        if old == new:
            return
        earlier = self.effects.get(old, Effect(record, ""))
        if old in self._tables:
            self._tables[new] = self._tables.pop(old)
        self._note(record, new, "rename", formerly=earlier.formerly or old, origins=earlier.origins, lost=earlier.lost)
        self.effects[old] = Effect(record, "leave")

    def _describe(
        self, record: Statement, name: str, shape: sql.Statement | None, cause: sql.Statement | None, session: Session
    ) -> None:
        """Take the shape that the record gives, where the statement alone does not tell it."""
        if not isinstance(shape, sql.CreateTable):
            return
        try:
            self._tables[name] = create(shape, session, None, None)
        except Mismatch:
            return
        origins: Origins = {}
        for clause in cause.clauses if isinstance(cause, sql.AlterTable) else ():
            if isinstance(clause, RenameColumn | ChangeColumn):
                renamed = clause.new_name if isinstance(clause, RenameColumn) else clause.column.name
                origins[renamed] = clause.name, Inherited.KEPT
        formerly = self.effects[name].formerly if name in self.effects else None
        is_new = isinstance(cause, sql.CreateTable) and not cause.if_not_exists
        kind = "rename" if formerly else "create" if is_new else "alter"
        self._note(record, name, kind, origins=origins, formerly=formerly)
