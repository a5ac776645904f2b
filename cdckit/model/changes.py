"""A change batch: an Arrow table of one table's events, in order, with the fields named here.

Each source column has a field with the row's value after the change (for a delete, before it). An old value is kept
only where it differs, so an update of one column costs little more than an insert.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

COMMIT = "_commit"
STEP = "_step"
TS = "_ts"
OP = "_op"
CELLS = "_cells"  # one character per column, see below
SENT = "_sent"  # resolved batches only: CELLS as the source sent them
TXN_PREFIX = "_txn_prefix"  # the id is prefix and number run together; with neither it is the position
TXN_NUMBER = "_txn_number"
POSITION = "_position"  # where the source's notation is LISTED
FAMILY = "_family"
ORIGIN = "_origin"  # NULL or missing is "log"
MOVED = "_moved"  # this insert continues the row that the change before it deleted
NO_CASCADE = "_no_cascade"  # foreign-key actions were switched off, or are logged themselves

# A feed's changes have these too. Unlike a step, they are the same whenever a message is read.
ORDER = "_feed:order"  # its place in the commit
ROW = "_feed:row"  # and within that
RECEIPT = "_feed:receipt"  # of a record that nothing else tells from its like; a delete's is a digest with its key

# A source's list of transactions has these too, and its list of statement texts the last.
BEGAN, BYTES, THREAD, SQL = "began", "bytes", "thread", "sql"

# Resolving makes an insert, an update or a delete of the last two: a write to a row that may or may not have been
# there, and a family that went away.
OPS = ("insert", "update", "delete", "snapshot", "upsert", "clear")
INSERT, UPDATE, DELETE, SNAPSHOT, UPSERT, CLEAR = range(len(OPS))

SAME = ord("=")  # the value is there and is not known to have changed
CHANGED = ord("c")  # the value and the old value are there
ASSIGNED = ord("n")  # the value is there, the old one was not sent
ABSENT = ord("-")
PATCH = ord("p")  # the value is a JSON patch to a document that was not sent

CHANGE_COLUMNS = (
    *("_op", "_origin", "_ts", "_seq", "_txn", "_position"),
    *("_family", "_shard", "_before", "_changed", "_absent", "_valid_from", "_valid_to"),
)
_RESERVED = (*CHANGE_COLUMNS, COMMIT, STEP, CELLS, SENT, TXN_PREFIX, TXN_NUMBER, MOVED, NO_CASCADE)
_READER_COLUMNS = ("file_index", "file_row_number", "filename", "_number", "_replaced_at")

TIMESTAMP = pa.timestamp("us", "UTC")
INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
_ARROW_TYPES = {
    **{"BOOLEAN": pa.bool_(), "FLOAT": pa.float32(), "DOUBLE": pa.float64(), "BLOB": pa.large_binary()},
    **{"VARCHAR": pa.large_string(), "JSON": pa.large_string(), "DATE": pa.date32(), "TIME": pa.time64("us")},
    **{"TIMESTAMP": pa.timestamp("us"), "TIMESTAMPTZ": TIMESTAMP, "INTERVAL": pa.int64()},
}
States = NDArray[np.uint8]  # rows by columns


class Fields(NamedTuple):
    """Where one source column is stored. A verbatim field holds what the value's type cannot, such as a zero date."""

    value: str
    verbatim: str
    old: str
    old_verbatim: str


class Values(NamedTuple):
    typed: pa.Array
    verbatim: pa.Array | None = None


@dataclass(slots=True)
class ColumnChanges:
    new: Values
    old: Values | None = None

    def arrays(self, fields: Fields) -> dict[str, pa.Array]:
        arrays = zip(fields, (*self.new, *(self.old or (None, None))), strict=True)
        return {name: array for name, array in arrays if array is not None}

    @classmethod
    def read(cls, batch: pa.Table, fields: Fields) -> "ColumnChanges":
        value, verbatim, old, old_verbatim = (
            batch[name].combine_chunks() if batch.schema.get_field_index(name) >= 0 else None for name in fields
        )
        return cls(Values(value, verbatim), None if old is None else Values(old, old_verbatim))


def distinct_names(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Add underscores to a name until it is free. DuckDB ignores letter case in names, so this does too."""
    taken = {name.lower() for name in reserved}
    distinct = []
    for name in names:
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        distinct.append(name)
    return distinct


@lru_cache(maxsize=4096)
def fields_for(names: tuple[str, ...]) -> list[Fields]:
    wanted = [prefix + name for prefix in ("", "_verbatim_", "_old_", "_old_verbatim_") for name in names]
    stored = distinct_names(wanted, _RESERVED + _READER_COLUMNS)
    return [Fields(*stored[position :: len(names)]) for position in range(len(names))]


def from_numpy(values: NDArray[np.generic], type: pa.DataType, validity: pa.Buffer | None = None) -> pa.Array:
    """Wrap without copying, and without the import of pandas that `pa.array` brings."""
    return pa.Array.from_buffers(type, len(values), [validity, pa.py_buffer(np.ascontiguousarray(values))])


def arrow_type(type: str) -> pa.DataType:
    """How a column of a DuckDB type is held in a batch."""
    if match := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", type):
        return pa.decimal128(int(match[1]), int(match[2]))
    if type.endswith("[]"):
        return pa.large_list(arrow_type(type[:-2]))
    if bits := INTEGER_BITS.get(type.removeprefix("U")):
        return pa.type_for_alias(f"{'u' * type.startswith('U')}int{bits}")
    return _ARROW_TYPES[type]


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def encode_ops(ops: NDArray[np.integer]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(from_numpy(ops.astype(np.int8), pa.int8()), from_texts(OPS), safe=False)


def _indices(encoded: pa.DictionaryArray) -> NDArray[np.int32]:
    return cast(NDArray[np.int32], np.from_dlpack(encoded.indices))


def decode_ops(batch: pa.Table) -> NDArray[np.int8]:
    encoded = batch[OP].combine_chunks().dictionary_encode()
    codes = np.array([OPS.index(op) for op in encoded.dictionary.to_pylist()], np.int8)
    return codes.take(_indices(encoded))


def encode_states(states: States) -> pa.Array:
    rows, width = states.shape
    buffers = [None, pa.py_buffer(np.ascontiguousarray(states))]
    encoded = pa.Array.from_buffers(pa.binary(width), rows, buffers).dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()), safe=False)


def distinct_states(batch: pa.Table) -> tuple[States, NDArray[np.int32]]:
    """The batch's patterns of cell states, and each row's index into them."""
    encoded = batch[CELLS].combine_chunks().dictionary_encode()
    patterns = np.frombuffer("".join(encoded.dictionary.to_pylist()).encode(), np.uint8)
    return patterns.reshape(len(encoded.dictionary), -1), _indices(encoded)


def decode_states(batch: pa.Table) -> States:
    patterns, indices = distinct_states(batch)
    return patterns[indices]
