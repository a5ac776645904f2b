"""Takes an ALTER TABLE back, so that a schema dumped after a log can describe the tables at its start."""

from collections.abc import Sequence
from dataclasses import replace

from cdckit.sources.mysql import table_keys
from cdckit.sources.mysql.arrangement import arrange
from cdckit.sources.mysql.clauses import (
    PRIMARY,
    AddColumn,
    AddForeignKey,
    AddIndex,
    ChangeColumn,
    Clause,
    Column,
    DropColumn,
    DropKey,
    RenameColumn,
    RenameIndex,
    SetCharset,
    SetDefault,
    SetVersioning,
)
from cdckit.sources.mysql.declarations import declared_type
from cdckit.sources.mysql.definitions import ColumnDefinition, ForeignKey, Index, TableDefinition
from cdckit.sources.mysql.expressions import rename_in
from cdckit.sources.mysql.statements import AlterTable
from cdckit.sources.mysql.table_keys import Mismatch, same


def revert(table: TableDefinition, statement: AlterTable) -> TableDefinition | None:
    """The definition before a statement, given the one after, or None if the columns before it cannot be known.

    What the statement replaced stays unknown: a default, the table's character set, and any key that it dropped.
    """
    clauses = statement.clauses
    _check(table, clauses)
    if any(map(_hides_columns, clauses)):
        return None
    if statement.new_name:
        table = table_keys.renamed(table, statement.new_name, statement.name)
    added = {clause.column.name.lower() for clause in clauses if isinstance(clause, AddColumn)}
    names = {column.name.lower(): column.name for column in table.columns if column.name.lower() not in added}
    names |= {clause.new_name.lower(): clause.name for clause in clauses if isinstance(clause, RenameColumn)}
    reset = {clause.name.lower() for clause in clauses if isinstance(clause, SetDefault)}
    keyless = table_keys.without_dropped(table, _undo_keys(table, clauses))
    unkeyed = set(table.primary_key) - set(keyless.primary_key)

    def before(column: ColumnDefinition) -> ColumnDefinition:
        known = column.name.lower() not in reset and column.name not in unkeyed
        return replace(
            column,
            name=names[column.name.lower()],
            nullable=column.nullable or column.name in unkeyed,
            default=column.default if known else None,
            generated=column.generated and rename_in(column.generated, names),
        )

    columns = [before(column) for column in table.columns if column.name.lower() in names]
    order = [slot.name.lower() for slot in arrange(columns, clauses)]
    if not columns or order != [column.name.lower() for column in table.columns]:
        raise Mismatch("the columns are not in the order that it leaves them")
    table = table_keys.with_columns(keyless, statement.name, columns, names)
    for clause in clauses:
        if isinstance(clause, SetCharset):
            table = replace(table, charset=None, collation=None)
        elif isinstance(clause, SetVersioning):
            table = replace(table, system_versioned=not clause.enabled)
    return table


def _hides_columns(clause: Clause) -> bool:
    if isinstance(clause, AddColumn | RenameColumn):
        return clause.optional  # it may have done nothing
    return isinstance(clause, DropColumn | ChangeColumn) or (isinstance(clause, SetCharset) and clause.convert)


def _check(table: TableDefinition, clauses: Sequence[Clause]) -> None:
    columns = {column.name.lower(): column for column in table.columns}
    wanted: dict[str, Column | None] = {}
    possible, gone = set(), set()
    for clause in clauses:
        if isinstance(clause, DropColumn | ChangeColumn | RenameColumn):
            gone.add(clause.name.lower())
        if isinstance(clause, AddColumn | ChangeColumn | RenameColumn):
            name = (clause.new_name if isinstance(clause, RenameColumn) else clause.column.name).lower()
            possible.add(name)
            if not clause.optional:
                wanted[name] = None if isinstance(clause, RenameColumn) else clause.column
    if left := (gone - possible) & columns.keys():
        raise Mismatch(f"the column {min(left)} is still there")
    converts = any(isinstance(clause, SetCharset) and clause.convert for clause in clauses)
    for name, declared in wanted.items():
        if name not in columns:
            raise Mismatch(f"the column {name} is not there")
        if declared and not converts and not _has_type(columns[name], declared, table):
            raise Mismatch(f"the column {name} has another type")


def _has_type(column: ColumnDefinition, declared: Column, table: TableDefinition) -> bool:
    """Collations are left out, since a dump spells out the default and a statement need not."""
    type = declared_type(declared, (column.type.charset or table.charset, None))
    charset = column.type.charset and type.charset
    return replace(type, charset=charset, collation=None) == replace(column.type, collation=None)


def _undo_keys(table: TableDefinition, clauses: Sequence[Clause]) -> list[Clause]:
    undone: list[Clause] = []
    for clause in clauses:
        if isinstance(clause, RenameIndex):
            undone.append(RenameIndex(clause.new_name, clause.name))
        elif isinstance(clause, AddIndex):
            candidates = table.unique_keys if clause.unique else table.indexes
            name = PRIMARY if clause.index.name == PRIMARY else _given_name(clause.index, candidates)
            undone.append(DropKey(name, "index"))
        elif isinstance(clause, AddForeignKey):
            undone.append(DropKey(_given_name(clause.key, table.foreign_keys), "foreign key"))
    return undone


def _given_name(added: Index | ForeignKey, keys: Sequence[Index | ForeignKey]) -> str:
    """The name that a key got: its own, or that of the last one on the same columns."""
    alike = (key.name for key in reversed(keys) if same("\0".join(key.columns), "\0".join(added.columns)))
    return added.name or next(alike, "")
