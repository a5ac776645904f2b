"""What a table's older rows hold in each column, after a statement that did not rewrite it."""

from dataclasses import replace
from itertools import count

from cdckit.model.schema import Column, Inherited, Native
from cdckit.sources.postgres import values
from cdckit.sources.postgres.catalog import Attribute, Table
from cdckit.sources.postgres.state import Tracked

_PLAIN_TEXT = {"text", "varchar"}


def succeed(
    tracked: Tracked, table: Table, as_text: frozenset[str] | None = None
) -> tuple[tuple[Column, ...], frozenset[str], bool]:
    """The table's columns, those of them that are read as text, and whether all older values are known."""
    earlier = list(zip(tracked.table.columns, tracked.version.columns, strict=True)) if tracked.versions else []
    by_number = {attribute.number: (attribute, column) for attribute, column in earlier if attribute.number}
    by_name = {attribute.name: (attribute, column) for attribute, column in earlier}
    ids = count(max((column.id for version in tracked.versions for column in version.columns), default=0) + 1)
    columns, textual, known = [], set(as_text or ()), True
    for attribute in table.columns:
        numbered = attribute.number and by_number
        was, old = (by_number.get(attribute.number) if numbered else by_name.get(attribute.name)) or (None, None)
        if as_text is None and was and was.name in tracked.textual and was.base.oid == attribute.base.oid:
            textual.add(attribute.name)
        type = values.TEXT if attribute.name in textual else values.type_of(attribute.base)
        native = Native(attribute.base.name, generated=attribute.generated, refreshed=False, sent=attribute.sent)
        if was and old:
            columns.append(Column(old.id, attribute.name, type, native=native))
            known &= _keeps_values(was, attribute, old.type, type)
            continue
        if not attribute.sent:
            inherited = Inherited.UNKNOWN if earlier else Inherited.KEPT
            columns.append(Column(next(ids), attribute.name, type, None, inherited, native=native))
            continue
        default = None
        if attribute.number and (attribute.missing is not None or not attribute.computed):
            default = values.constant(attribute.missing if earlier else None, type, attribute.base.name)
        inherited = Inherited.DEFAULT if default and earlier else Inherited.KEPT
        columns.append(Column(next(ids), attribute.name, type, default if earlier else None, inherited, native=native))
        known &= default is not None
    return tuple(columns), frozenset(textual), known


def revives_a_column(tracked: Tracked, table: Table) -> bool:
    """Then the last description was stale: its statement held no lock on the table while another added the column."""
    numbers = {column.number for column in tracked.table.columns}
    return 0 not in numbers and any(c.number <= tracked.last_number and c.number not in numbers for c in table.columns)


def plain(column: Column) -> Column:
    """As the next version would have it, if nothing changed."""
    return replace(column, default=None, inherited=Inherited.KEPT)


def renewed(columns: tuple[Column, ...], earlier: tuple[Column, ...]) -> tuple[Column, ...]:
    """For a new generation. No row lives on, but a diff across it asks which columns still mean the same."""
    kept = {(column.id, column.type) for column in earlier}
    return tuple(
        plain(column) if (column.id, column.type) in kept else replace(plain(column), inherited=Inherited.UNKNOWN)
        for column in columns
    )


def _keeps_values(old: Attribute, new: Attribute, old_type: str, new_type: str) -> bool:
    same_base = old.base.oid == new.base.oid or {old.base.name, new.base.name} <= _PLAIN_TEXT
    more_digits = old_type.startswith("DECIMAL(") and old_type.partition(",")[2] == new_type.partition(",")[2]
    same_text = old.base.labels <= new.base.labels and old.sent == new.sent
    return same_base and (old_type == new_type or more_digits) and same_text
