"""Applies CREATE TABLE and ALTER TABLE to definitions, and says what becomes of the rows that are already there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cdckit.model.schema import Inherited
from cdckit.sources.mysql import table_keys
from cdckit.sources.mysql.arrangement import Slot, arrange, effective, new_names
from cdckit.sources.mysql.clauses import (
    AddForeignKey,
    AddIndex,
    Clause,
    MoveRows,
    Restrict,
    SetCharset,
    SetEngine,
    SetVersioning,
)
from cdckit.sources.mysql.conversions import STRICT, keeps_values
from cdckit.sources.mysql.declarations import Charset, converted, define, resized, with_default
from cdckit.sources.mysql.definitions import ColumnDefinition, Session, TableDefinition, TableName
from cdckit.sources.mysql.expressions import names_in, rename_in
from cdckit.sources.mysql.option_grammar import charset_options
from cdckit.sources.mysql.revert import revert
from cdckit.sources.mysql.statements import AlterTable, CreateTable
from cdckit.sources.mysql.table_keys import Mismatch, renamed
from cdckit.sources.mysql.values import is_strict

__all__ = ["Altered", "Mismatch", "alter", "create", "renamed", "revert"]

Origins = tuple[tuple[int | None, Inherited], ...]

_NO_AUTO_VALUE_ON_ZERO = 1 << 19
_ROWLESS_ENGINES = ("blackhole", "mrg_myisam", "federated", "connect", "spider")  # their rows are elsewhere, or nowhere


@dataclass(frozen=True, slots=True)
class Altered:
    table: TableDefinition
    origins: Origins  # per column: its old index, and what existing rows hold
    lost: str | None  # why rows may have come or gone without being logged


def create(statement: CreateTable, session: Session, charset: str | None, collation: str | None) -> TableDefinition:
    """Takes the database's defaults. A table made from a query gets only the columns that are declared."""
    clauses = statement.clauses
    if statement.from_select:  # its keys may name the query's columns
        clauses = tuple(clause for clause in clauses if not isinstance(clause, AddIndex | AddForeignKey))
    return _apply(TableDefinition(()), statement.name, clauses, session, (charset, collation))[0]


def alter(table: TableDefinition, statement: AlterTable, session: Session) -> Altered:
    clauses = effective(table, statement.clauses)
    # Only the caller knows the database's character set, which DEFAULT asks for.
    resets = any(isinstance(clause, SetCharset) and clause.charset == "default" for clause in clauses)
    inherited = (None, None) if resets else (table.charset, table.collation)
    new, slots = _apply(table, statement.name, clauses, session, inherited)
    origins = _origins(
        table, new, slots, replace(session, sql_mode=session.sql_mode & ~STRICT) if statement.ignore else session
    )
    lost = _lost(table, new, clauses)
    if statement.ignore and not lost and _may_reject_rows(table, new, clauses, origins):
        lost = "ALTER IGNORE discarded any rows that broke a unique key or another constraint"
    if statement.new_name:
        new = renamed(new, statement.name, statement.new_name)
    return Altered(new, origins, lost)


def _apply(
    table: TableDefinition, name: TableName, clauses: Sequence[Clause], session: Session, inherited: Charset
) -> tuple[TableDefinition, list[Slot]]:
    charset, target = _charsets(clauses, inherited, session)
    slots = arrange(table.columns, clauses)
    names = new_names(table.columns, slots)
    columns: list[ColumnDefinition] = []
    timestamps = 0
    for slot in slots:
        if isinstance(slot.source, ColumnDefinition):
            column = _carried_over(converted(slot.source, target) if target else slot.source, session)
            column = replace(column, name=slot.name, generated=column.generated and rename_in(column.generated, names))
        else:
            declared = slot.source
            if target and slot.origin is not None:
                declared = resized(declared, table.columns[slot.origin].type, session)
            column = define(declared, target or charset, session, bool(target), first_timestamp=not timestamps)
        timestamps += column.type.name == "timestamp"
        columns.append(with_default(column, slot.default.default, session) if slot.default else column)
    table = replace(table_keys.without_dropped(table, clauses), charset=charset[0], collation=charset[1])
    for clause in clauses:
        if isinstance(clause, SetEngine):
            table = replace(table, engine=clause.engine)
        elif isinstance(clause, SetVersioning):
            table = replace(table, system_versioned=clause.enabled)
    return table_keys.with_added(table_keys.with_columns(table, name, columns, names), name, clauses), slots


def _charsets(clauses: Sequence[Clause], inherited: Charset, session: Session) -> tuple[Charset, Charset | None]:
    """The table's new default, and what its columns are converted to. Only MariaDB lets the two differ."""
    conversions = [clause for clause in clauses if isinstance(clause, SetCharset) and clause.convert]
    if conversions and session.mariadb:
        target = charset_options(conversions, inherited)
        return charset_options((clause for clause in clauses if clause not in conversions), target), target
    charset = charset_options(clauses, inherited)
    return charset, charset if conversions else None


def _carried_over(column: ColumnDefinition, session: Session) -> ColumnDefinition:
    """MySQL 5.7 takes a FLOAT's default through an ALTER as text of six digits, so a longer one may be rounded."""
    text = column.default.text if column.default and column.type.name == "float" else None
    rounds = text and not session.mariadb and session.version < 80000 and float(f"{float(text):.6g}") != float(text)
    return replace(column, default=None) if rounds else column


def _origins(old: TableDefinition, new: TableDefinition, slots: list[Slot], session: Session) -> Origins:
    names = new_names(old.columns, slots)
    held = {}
    disturbed = set()  # columns from which an expression may now give another result
    for slot, column in zip(slots, new.columns, strict=True):
        before = None if slot.origin is None else old.columns[slot.origin]
        if before is None:
            held[column.name] = Inherited.UNKNOWN if column.default is None else Inherited.DEFAULT
        else:
            expression = before.generated and rename_in(before.generated, names)
            kept = column.generated in (None, expression) and _keeps(before, column, session)
            garbled = isinstance(slot.source, ColumnDefinition) and column.type.members != before.type.members
            held[column.name] = Inherited.KEPT if kept and not garbled else Inherited.UNKNOWN
        if before is None or held[column.name] != Inherited.KEPT or not _computes_alike(before, column):
            disturbed.add(column.name.lower())
    inputs = {column.name: names_in(column.generated) for column in new.columns if column.generated}
    while affected := [name for name, read in inputs.items() if read & disturbed]:
        for name in affected:
            held[name] = Inherited.UNKNOWN
            disturbed.add(name.lower())
            del inputs[name]
    return tuple((slot.origin, held[slot.name]) for slot in slots)


def _keeps(old: ColumnDefinition, new: ColumnDefinition, session: Session) -> bool:
    if (
        new.auto_increment
        and not old.auto_increment
        and (old.nullable or not session.sql_mode & _NO_AUTO_VALUE_ON_ZERO)
    ):
        return False  # NULLs and zeros are numbered
    # Strict mode refuses to replace a NULL, except in a TIMESTAMP, which gets the current time.
    if old.nullable and not new.nullable and (new.type.name == "timestamp" or not is_strict(session)):
        return False
    if old.virtual and not new.generated:
        return False
    return keeps_values(old.type, new.type, session)


def _computes_alike(old: ColumnDefinition, new: ColumnDefinition) -> bool:
    return new.type == (replace(old.type, length=new.type.length) if old.type.name == "varchar" else old.type)


def _lost(old: TableDefinition, new: TableDefinition, clauses: Sequence[Clause]) -> str | None:
    if old.system_versioned != new.system_versioned:
        return f"system versioning was {'added' if new.system_versioned else 'dropped'}"
    if old.engine != new.engine and (old.engine in _ROWLESS_ENGINES or new.engine in _ROWLESS_ENGINES):
        return f"its engine was changed from {old.engine} to {new.engine}"
    return next((clause.cause for clause in clauses if isinstance(clause, MoveRows)), None)


def _may_reject_rows(old: TableDefinition, new: TableDefinition, clauses: Sequence[Clause], origins: Origins) -> bool:
    """Whether a constraint is new, or is now put to other values."""
    if any(isinstance(c, Restrict | AddForeignKey) or (isinstance(c, AddIndex) and c.unique) for c in clauses):
        return True
    unchanged = {
        old.columns[origin].name
        for (origin, held), column in zip(origins, new.columns, strict=True)
        if origin is not None and held == Inherited.KEPT and _computes_alike(old.columns[origin], column)
    }
    return not unchanged.issuperset((*old.primary_key, *(name for index in old.unique_keys for name in index.columns)))
