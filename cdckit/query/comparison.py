"""Compare a table's state with a copy of the source's rows.

Each row is cut down to a 128-bit digest, and the digests are counted in and out. That takes the same memory however
wide the rows are, and needs no key. Only the rows whose digest does not cancel are read again.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cdckit.model.errors import StoreError
from cdckit.model.progress import Advance
from cdckit.model.schema import Column, Version
from cdckit.query import quoting
from cdckit.query.cells import Rows
from cdckit.query.engine import reporting_failures
from cdckit.query.view import View
from cdckit.store.erasures import are_erased
from cdckit.store.hashing import hashed, mask_key
from cdckit.store.rules import HASH, Rules

MISSING, EXTRA, CHANGED = "missing", "extra", "changed"

MEMORY = 1 << 30  # beyond it a comparison goes on on disk

_LONGEST = 1000  # bytes of a value that are shown
_VECTOR_ROWS, _VECTORS_AT_ONCE = 2048, 16  # DuckDB cannot work on fewer rows, however wide they are

NO_DIFFERENCES = (
    'SELECT NULL::VARCHAR AS "table", NULL::VARCHAR AS difference, NULL::MAP(VARCHAR, VARCHAR) AS key, '
    "NULL::MAP(VARCHAR, VARCHAR) AS in_store, NULL::MAP(VARCHAR, VARCHAR) AS on_server WHERE false"
)


@dataclass(frozen=True)
class Copy:
    """A Parquet file of a table's rows. Its fields are `f0`, `f1`, ..., since names may differ only in case."""

    file: Path
    names: Sequence[str]
    rows: int
    size: int  # in memory
    has_erased: bool = False  # a last field marks the rows whose key was once erased from the store

    @classmethod
    def of(cls, batches: Iterator[pa.Table], folder: Path, advance: Advance) -> "Copy":
        file, first, rows, size = folder / uuid.uuid4().hex, next(batches), 0, 0
        types = (type.value_type if pa.types.is_dictionary(type) else type for type in first.schema.types)
        schema = pa.schema((f"f{place}", type) for place, type in enumerate(types))
        try:
            with pq.ParquetWriter(file, schema, use_dictionary=False, write_statistics=False) as writer:
                for batch in chain([first], batches):
                    writer.write(batch.rename_columns(schema.names).cast(schema))
                    rows, size = rows + len(batch), size + batch.nbytes
                    advance(len(batch))
        except OSError as error:
            problem = f"The server's rows cannot be kept in {folder.parent} while they are compared: {error}"
            raise StoreError(f"{problem}. Set TMPDIR to a folder with room, or verify fewer tables at once.") from None
        return cls(file, first.column_names, rows, size)

    def as_stored(self, version: Version, rules: Rules) -> "Copy":
        """With the store's masks, so that the two can be equal and no difference shows what the store must not."""
        masked = {column.name for column in version.columns if column.mask == HASH}
        erased = bool(version.key) and any(version.name in erasure.names for erasure in rules.erasures)
        if not (masked or erased):
            return self
        key = mask_key(rules.key_print) if masked else b""

        def converted(batch: pa.RecordBatch) -> pa.Table:
            named = zip(self.names, batch.columns, strict=True)
            columns = {name: hashed(values, key) if name in masked else values for name, values in named}
            marks = (
                [are_erased(rules, version.name, [columns[n] for n in version.key_names], ever=True)] if erased else []
            )
            return pa.table([*columns.values(), *marks], [*self.names, *["erased"] * erased])

        with pq.ParquetFile(self.file) as file:
            empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
            copy = Copy.of(
                map(converted, chain([empty], file.iter_batches(_VECTOR_ROWS * 4))), self.file.parent, lambda rows: None
            )
        copy.file.replace(self.file)
        return replace(self, has_erased=erased)


def compare(
    view: View, version: Version, rows: Rows, copy: Copy, columns: Sequence[Column], output: Path, *, retyped: bool
) -> dict[str, int]:
    """Count the rows that differ in those columns, by kind, and if there are any, write them to `output`.

    It limits the memory of the view's engine, which should be one of its own.
    With `retyped`, the rows came through a feed that has its own types, and its own spacing of JSON.
    """
    vector = copy.size * min(copy.rows, _VECTOR_ROWS) // max(copy.rows, 1)
    view.relation(f"SET GLOBAL memory_limit = '{MEMORY + _VECTORS_AT_ONCE * vector}B'")
    file = view.read(str(copy.file))
    described = view.relation(f"FROM {file}")
    types = dict(zip(copy.names, zip(described.columns, map(str, described.types), strict=True), strict=False))
    ours, theirs = [], []
    for column in columns:
        (field, type), value = types[column.name], rows.cells[column.id].value
        if retyped and type != quoting.stored_type(column.type):
            ours.append(f"coalesce({_text(f'TRY_CAST({value} AS {type})', column)}, {_text(value, column)})")
        else:
            ours.append(_text(value, column, retyped))
        theirs.append(_text(field, column, retyped))
    places = {column.id: place for place, column in enumerate(columns)}
    key = [places[column_id] for column_id in version.key] if places.keys() >= set(version.key) else []
    if copy.has_erased:  # unless the key has been given to a new row since
        their_key, our_key = (", ".join(texts[place] for place in key) for texts in (theirs, ours))
        file = f"{file} WHERE NOT f{len(copy.names)} OR [{their_key}] IN (SELECT [{our_key}] FROM ({rows.sql}))"
    store, server = _digested(ours, f"({rows.sql})"), _digested(theirs, file)
    signed = f"SELECT digest, 1 AS sign FROM {store} UNION ALL SELECT digest, -1 FROM {server}"
    counted = f"SELECT digest, sum(sign)::BIGINT AS surplus FROM ({signed}) GROUP BY digest"
    surplus = output.with_suffix(".digests")  # as text, since Parquet has no 128-bit integer
    _write(view, f"SELECT digest::VARCHAR AS digest, surplus FROM ({counted}) WHERE surplus <> 0", surplus)
    if not view.fetch(f"FROM {view.read(str(surplus))} LIMIT 1"):
        return {}
    sides = [
        f"(SELECT cells FROM {side} AS side JOIN (FROM {view.read(str(surplus))} WHERE {sign} * surplus > 0) AS odd "
        "ON side.digest = odd.digest::UHUGEINT QUALIFY row_number() OVER (PARTITION BY side.digest) <= abs(surplus))"
        for side, sign in ((store, 1), (server, -1))
    ]
    _write(view, _paired(version.name, [column.name for column in columns], key, *sides), output)
    return dict(view.fetch(f"SELECT difference, count(*) FROM {view.read(str(output))} GROUP BY ALL ORDER BY ALL"))


def _digested(texts: list[str], rows: str) -> str:
    """Lengths keep one cell's end from passing for the next one's start."""
    names = [f"t{place}" for place in range(len(texts))]
    selected = ", ".join(f"{text} AS {name}" for text, name in zip(texts, names, strict=True))
    joined = ", ".join(f"strlen({name}), ':', {name}" for name in names)
    both = f"[{', '.join(names)}] AS cells, md5_number(concat({joined})) AS digest"
    return f"(SELECT {both} FROM (SELECT {selected} FROM {rows}))"


def _text(value: str, column: Column, retyped: bool = False) -> str:
    """A long value is cut short, and told from others by its digest."""
    if column.type == "JSON" and retyped:
        value = f"coalesce(TRY(json({value})::VARCHAR), {value})"
    if column.type != "BLOB":
        value = f"{quoting.shown(value, column.type)}::VARCHAR"
    if column.type not in ("BLOB", "VARCHAR", "JSON"):
        return value
    size = f"{'octet_length' if column.type == 'BLOB' else 'strlen'}({value})"
    cut = f"({value})[:{_LONGEST}]::VARCHAR || '… (' || {size} || ' bytes, MD5 ' || md5({value}) || ')'"
    return f"CASE WHEN {size} > {_LONGEST} THEN {cut} ELSE {value}::VARCHAR END"


def _paired(table: str, names: list[str], key: list[int], store: str, server: str) -> str:
    """Two rows with one key are one changed row, of which only the columns that differ are shown."""

    def picked(cells: str, places: str) -> str:
        return f"map(list_select({quoting.texts(names)}, {places}), list_select({cells}, {places}))"

    keyed = f"{[place + 1 for place in key]}::BIGINT[]"
    # With no key nothing pairs up, but `ON false` would try every pair.
    same = f"list_select(s.cells, {keyed}) = list_select(t.cells, {keyed})" if key else "s.cells = t.cells"
    differing = "lambda i: s.cells ISNULL OR t.cells ISNULL OR s.cells[i] IS DISTINCT FROM t.cells[i]"
    places = f"list_filter(range(1, {len(names) + 1}), {differing})"
    return (
        f'SELECT {quoting.text(table)} AS "table", '
        f"CASE WHEN s.cells ISNULL THEN '{MISSING}' WHEN t.cells ISNULL THEN '{EXTRA}' ELSE '{CHANGED}' END "
        f"AS difference, {picked('coalesce(s.cells, t.cells)', keyed)} AS key, "
        f"{picked('s.cells', places)} AS in_store, {picked('t.cells', places)} AS on_server "
        f"FROM {store} AS s FULL JOIN {server} AS t ON {same}"
    )


def _write(view: View, sql: str, path: Path) -> None:
    with reporting_failures():
        view.relation(sql).to_parquet(str(path))
