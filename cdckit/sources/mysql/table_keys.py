"""Follows a table's indexes and foreign keys through a statement, and names them as the server does."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from cdckit.sources.mysql.clauses import PRIMARY, AddForeignKey, AddIndex, AddPeriod, Clause, DropKey, RenameIndex
from cdckit.sources.mysql.conversions import LARGE_BYTES
from cdckit.sources.mysql.declarations import required
from cdckit.sources.mysql.definitions import ColumnDefinition, ForeignKey, Index, TableDefinition, TableName

_ENFORCING_ENGINES = ("innodb", "ndbcluster")


class Mismatch(Exception):
    """The statement cannot have run on, or have led to, this definition."""


def same(name: str, other: str) -> bool:
    """The names of columns and keys ignore case."""
    return name.lower() == other.lower()


def without_dropped(table: TableDefinition, clauses: Sequence[Clause]) -> TableDefinition:
    """Drop and rename the keys that a statement names. Those that are not known are let be."""
    indexes, foreign = set(), set()
    known = {key.name.lower() for key in table.foreign_keys}
    for clause in clauses:
        if isinstance(clause, DropKey):
            name = clause.name.lower()
            if clause.kind == "foreign key" or (clause.kind == "constraint" and name in known):
                foreign.add(name)
            elif clause.kind == "index" or not any(same(index.name, name) for index in table.indexes):
                indexes.add(name)
    names = {clause.name.lower(): clause.new_name for clause in clauses if isinstance(clause, RenameIndex)}

    def kept(old: Iterable[Index]) -> tuple[Index, ...]:
        left = (index for index in old if index.name.lower() not in indexes)
        return tuple(
            replace(i, name=names[i.name.lower()], implied=False) if i.name.lower() in names else i for i in left
        )

    # Newer MariaDB names a key by its bare number.
    numbered = tuple(f"_ibfk_{name}" for name in foreign - known)
    return replace(
        table,
        primary_key=() if PRIMARY.lower() in indexes else table.primary_key,
        unique_keys=kept(table.unique_keys),
        indexes=kept(table.indexes),
        foreign_keys=tuple(
            k for k in table.foreign_keys if k.name.lower() not in foreign and not k.name.endswith(numbered)
        ),
    )


def with_columns(
    table: TableDefinition, name: TableName, columns: Sequence[ColumnDefinition], renamed: Mapping[str, str]
) -> TableDefinition:
    """Give a table new columns. Its keys follow those that were renamed (by lower-case name) and lose the dropped."""
    taken = {new.lower() for new in renamed.values()}
    names = {column.name.lower(): column.name for column in columns if column.name.lower() not in taken} | dict(renamed)

    def follow(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(names[column.lower()] for column in old if column.lower() in names)

    def follow_indexes(old: Iterable[Index]) -> tuple[Index, ...]:
        return tuple(
            replace(
                index,
                columns=follow(index.columns),
                prefixes=tuple((new, length) for column, length in index.prefixes for new in follow([column])),
            )
            for index in old
            if follow(index.columns) or not index.columns
        )

    def follow_foreign(key: ForeignKey) -> ForeignKey:
        parent_columns = follow(key.parent_columns) if key.parent == name else key.parent_columns
        return replace(key, columns=follow(key.columns), parent_columns=parent_columns)

    return replace(
        table,
        columns=tuple(columns),
        primary_key=follow(table.primary_key),
        unique_keys=follow_indexes(table.unique_keys),
        indexes=follow_indexes(table.indexes),
        foreign_keys=tuple(follow_foreign(k) for k in table.foreign_keys if len(follow(k.columns)) == len(k.columns)),
        period=next(iter(follow_indexes(filter(None, [table.period]))), None),
    )


def with_added(table: TableDefinition, name: TableName, clauses: Sequence[Clause]) -> TableDefinition:
    """Add a statement's keys to a table that has its new columns."""
    for clause in clauses:
        if isinstance(clause, AddPeriod) and not same(clause.period.name, "system_time"):
            table = replace(table, period=_spelled(table, clause.period))
    added = []
    for clause in clauses:
        if isinstance(clause, AddIndex):
            added.append((_spelled(table, clause.index), clause.unique))
        elif isinstance(clause, AddForeignKey):
            index = _spelled(table, Index(clause.index_name, clause.key.columns, implied=True))
            added.append((index, False))
            table = _with_foreign_key(table, name, replace(clause.key, columns=index.columns))
    return _settled(_with_indexes(table, added))


def renamed(table: TableDefinition, old: TableName, new: TableName) -> TableDefinition:
    """After a table is renamed, so are its auto-named foreign keys, and their parent where that is itself."""

    def follow(key: ForeignKey) -> ForeignKey:
        made = key.name.startswith(f"{old.table}_ibfk_")
        name = new.table + key.name.removeprefix(old.table) if made else key.name
        return replace(key, name=name, parent=new if key.parent == old else key.parent)

    return replace(table, foreign_keys=tuple(map(follow, table.foreign_keys)))


def _spelled(table: TableDefinition, index: Index) -> Index:
    names = {column.name.lower(): [column.name] for column in table.columns}
    if table.period:
        names[table.period.name.lower()] = list(reversed(table.period.columns))
    for column in index.columns:
        if column.lower() not in names:
            raise Mismatch(f"a key names the column {column}, which is not there")
    return replace(
        index,
        columns=tuple(name for column in index.columns for name in names[column.lower()]),
        prefixes=tuple((names[column.lower()][0], length) for column, length in index.prefixes),
    )


def _with_foreign_key(table: TableDefinition, name: TableName, key: ForeignKey) -> TableDefinition:
    if table.engine not in _ENFORCING_ENGINES:
        return table
    if not key.name:
        stem = f"{name.table}_ibfk_"
        suffixes = (other.name.removeprefix(stem) for other in table.foreign_keys if other.name.startswith(stem))
        last = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
        key = replace(key, name=f"{stem}{last + 1}")
    return replace(table, foreign_keys=(*table.foreign_keys, key))


def _with_indexes(table: TableDefinition, added: list[tuple[Index, bool]]) -> TableDefinition:
    present = [(index, True) for index in table.unique_keys] + [(index, False) for index in table.indexes]
    if table.primary_key:
        present.insert(0, (Index(PRIMARY, table.primary_key), True))
    wanted: list[tuple[Index, bool]] = []
    for index, unique in present + added:
        rival = next((entry for entry in wanted if _serves(entry[0], index) or _serves(index, entry[0])), None)
        if rival and _serves(index, rival[0]):
            wanted.remove(rival)
        elif rival:
            continue
        wanted.append((index, unique))
    if len(primary := [index.columns for index, _ in wanted if index.name == PRIMARY]) > 1:
        raise Mismatch("it adds a second primary key")
    taken = {PRIMARY.lower()}
    named: dict[bool, list[Index]] = {True: [], False: []}
    for index, unique in wanted:
        if index.name != PRIMARY:
            stem = index.name or (index.columns[0] if index.columns else "")
            choices = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            name = next(choice for choice in choices if choice.lower() not in taken)
            taken.add(name.lower())
            named[unique].append(replace(index, name=name))
    return replace(
        table, primary_key=next(iter(primary), ()), unique_keys=tuple(named[True]), indexes=tuple(named[False])
    )


def _serves(index: Index, other: Index) -> bool:
    """Whether an index makes needless one that was made for a foreign key."""
    cut = any(column in other.columns for column, _ in index.prefixes)
    return other.implied and index.columns[: len(other.columns)] == other.columns and not cut


def _settled(table: TableDefinition) -> TableDefinition:
    """Make key columns NOT NULL, and put the unique keys in the order in which the server considers them."""
    keyed = {*table.primary_key, *(table.period.columns if table.period else ())}
    columns = {c.name: required(c) if c.nullable and c.name in keyed else c for c in table.columns}

    def is_cut(name: str, length: int) -> bool:
        type = columns[name].type
        return type.name in LARGE_BYTES or (
            type.name in ("char", "varchar", "binary", "varbinary") and length < type.length
        )

    def is_hashed(index: Index) -> bool:
        """MariaDB indexes all of a TEXT or BLOB by its hash."""
        uncut = set(index.columns) - {name for name, _ in index.prefixes}
        return index.computed or any(columns[name].type.name in LARGE_BYTES for name in uncut)

    def measured(index: Index) -> Index:
        prefixes = tuple(prefix for prefix in index.prefixes if is_cut(*prefix))
        indirect = any(columns[name].virtual or columns[name].type.name == "geometry" for name in index.columns)
        return replace(index, prefixes=prefixes, whole=not (prefixes or indirect or is_hashed(index)))

    def rank(index: Index) -> tuple[bool, bool, bool]:
        if is_hashed(index):
            return True, False, False
        return False, any(columns[name].nullable for name in index.columns), bool(index.prefixes)

    return replace(
        table,
        columns=tuple(columns.values()),
        unique_keys=tuple(sorted((measured(index) for index in table.unique_keys), key=rank)),
        indexes=tuple(map(measured, table.indexes)),
    )
