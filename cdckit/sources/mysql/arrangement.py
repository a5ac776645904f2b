"""Works out which columns a statement leaves, and in what order. Its clauses all see the table as it was before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from cdckit.sources.mysql.clauses import (
    FIRST,
    PRIMARY,
    AddColumn,
    AddForeignKey,
    AddIndex,
    ChangeColumn,
    Clause,
    Column,
    DropColumn,
    RenameColumn,
    SetDefault,
)
from cdckit.sources.mysql.definitions import ColumnDefinition, TableDefinition
from cdckit.sources.mysql.table_keys import Mismatch, same


@dataclass(slots=True, eq=False)
class Slot:
    """A column of the new table."""

    name: str
    origin: int | None  # its index in the old table
    source: ColumnDefinition | Column  # as it was, or as the statement declares it
    default: SetDefault | None = None


def effective(table: TableDefinition, clauses: Sequence[Clause]) -> list[Clause]:
    """Leave out the clauses that IF EXISTS and IF NOT EXISTS turn off."""
    columns = {column.name.lower() for column in table.columns}
    indexes = {index.name.lower() for index in (*table.unique_keys, *table.indexes)}
    indexes |= {PRIMARY.lower()} if table.primary_key else set()
    declared: set[str] = set()
    dropped: set[str] = set()
    kept = []
    for clause in clauses:
        match clause:
            case AddColumn(column, optional=True) if column.name.lower() in columns | declared:
                continue
            case DropColumn(name, optional=True) if name.lower() not in columns - dropped:
                continue
            case ChangeColumn(optional=True) | RenameColumn(optional=True) | SetDefault(optional=True):
                if clause.name.lower() not in columns:
                    continue
            case AddIndex(index, optional=True) if (index.name or "".join(index.columns[:1])).lower() in indexes:
                continue
            case AddForeignKey(key, optional=True) if any(same(key.name, old.name) for old in table.foreign_keys):
                continue
        if isinstance(clause, AddColumn | ChangeColumn):
            declared.add(clause.column.name.lower())
        elif isinstance(clause, DropColumn):
            dropped.add(clause.name.lower())
        kept.append(clause)
    return kept


def arrange(columns: Sequence[ColumnDefinition], clauses: Sequence[Clause]) -> list[Slot]:
    slots = [Slot(column.name, index, column) for index, column in enumerate(columns)]
    untouched = {slot.name.lower(): slot for slot in slots}

    def claim(name: str) -> Slot:
        return untouched.pop(name.lower()) if name.lower() in untouched else _missing(name)

    for clause in clauses:
        if isinstance(clause, DropColumn):
            slots.remove(claim(clause.name))
    # Columns take their new names before any is placed, since AFTER goes by those.
    changed = {}
    for place, clause in enumerate(clauses):
        if isinstance(clause, ChangeColumn) and clause.name.lower() in untouched:
            slot = changed[place] = claim(clause.name)
            slot.name, slot.source = clause.column.name, clause.column
        elif isinstance(clause, RenameColumn):
            claim(clause.name).name = clause.new_name
    for place, clause in enumerate(clauses):
        if place in changed and isinstance(clause, ChangeColumn):
            if clause.after is not None:
                slots.remove(changed[place])
                _insert(slots, changed[place], clause.after)
        elif isinstance(clause, AddColumn | ChangeColumn):
            if isinstance(clause, ChangeColumn):  # MariaDB lets a statement redeclare a column that it adds
                slots.remove(_find([slot for slot in slots if slot.origin is None], clause.name))
            _insert(slots, Slot(clause.column.name, None, clause.column), clause.after)
    for clause in clauses:
        if isinstance(clause, SetDefault):
            _find(slots, clause.name).default = clause
    seen = set()
    for slot in slots:
        if slot.name.lower() in seen:
            raise Mismatch(f"the column {slot.name} is already there")
        seen.add(slot.name.lower())
    return slots


def new_names(columns: Sequence[ColumnDefinition], slots: Sequence[Slot]) -> dict[str, str]:
    """What each column that stays is now called, by its old name in lower case."""
    return {columns[slot.origin].name.lower(): slot.name for slot in slots if slot.origin is not None}


def _insert(slots: list[Slot], slot: Slot, after: str | None) -> None:
    if after is None:
        slots.append(slot)
    else:
        slots.insert(0 if after == FIRST else slots.index(_find(slots, after)) + 1, slot)


def _find(slots: Sequence[Slot], name: str) -> Slot:
    return next((slot for slot in slots if same(slot.name, name)), None) or _missing(name)


def _missing(name: str) -> NoReturn:
    raise Mismatch(f"the column {name} is not there")
