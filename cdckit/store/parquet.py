"""Write a batch as small Parquet, and read it back."""

import math
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cdckit.model.errors import StoreError

_DICTIONARY, _PLAIN, _SPLIT, _DELTA = "dictionary", "PLAIN", "BYTE_STREAM_SPLIT", "DELTA_BINARY_PACKED"
_ROW_GROUP = 1 << 19
_PAGE_BYTES = 8 << 20  # an update repeats most of a recent row, and zstd finds that only within a page
_SMALLEST_TRIED, _LARGEST_SAMPLE = 8192, 4096  # rows
_HANDICAPS = {_DELTA: 1.1, _DICTIONARY: 1.1}  # these hide far repeats from zstd, and a sample has none


def write_parquet(batch: pa.Table, path: Path) -> int:
    """Return the file's size."""
    return path.write_bytes(encode_parquet(batch))


def encode_parquet(batch: pa.Table) -> pa.Buffer:
    return _encode(batch, _choose_encodings(batch))


def flush_to_disk(path: Path) -> None:
    """Of a file or, where the platform allows, a folder."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_parquet(path: Path | pa.NativeFile, fields: list[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path, binary_type=pa.large_binary(), page_checksum_verification=True) as file:
            return file.read(fields)
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"{path}: cannot be read ({error}). Restore it, or capture into a new store.") from error


def _candidates(type: pa.DataType) -> tuple[str, ...]:
    if type in (pa.uint32(), pa.uint64()):  # Spark cannot read these when they are split
        return _DELTA, _PLAIN
    if _is_stored_as_integer(type):
        return _SPLIT, _DELTA
    if pa.types.is_floating(type):
        return _PLAIN, _SPLIT
    if _is_text(type):
        return "DELTA_LENGTH_BYTE_ARRAY", _DICTIONARY, "DELTA_BYTE_ARRAY"
    return (_DICTIONARY if pa.types.is_dictionary(type) else _PLAIN,)


def _choose_encodings(batch: pa.Table) -> dict[str, str]:
    """Try each on a sample, since no rule tells rising ids from amounts, or labels from prose."""
    candidates = {field.name: _candidates(field.type) for field in batch.schema}
    best = {name: (math.inf, options[0]) for name, options in candidates.items()}
    if len(batch) >= _SMALLEST_TRIED:
        length = min(len(batch) // 16, _LARGEST_SAMPLE) // 2
        sample = pa.concat_tables([batch.slice(len(batch) * part // 4, length) for part in (1, 3)])
        for turn in range(max(map(len, candidates.values()))):
            tried = {name: options[turn] for name, options in candidates.items() if len(options) > max(turn, 1)}
            sizes = _sizes(_encode(sample.select(list(tried)), tried)) if tried else []
            for (name, encoding), size in zip(tried.items(), sizes, strict=True):
                best[name] = min(best[name], (size * _HANDICAPS.get(encoding, 1), encoding))
    return {name: encoding for name, (_, encoding) in best.items()}


def _sizes(content: pa.Buffer) -> list[int]:
    group = pq.read_metadata(pa.BufferReader(content)).row_group(0)
    return [group.column(index).total_compressed_size for index in range(group.num_columns)]


def _encode(batch: pa.Table, encodings: dict[str, str]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(
        batch,
        sink,
        compression="zstd",
        compression_level=4,
        use_dictionary=[name for name, encoding in encodings.items() if encoding == _DICTIONARY],
        column_encoding={
            name: encoding for name, encoding in encodings.items() if encoding not in (_DICTIONARY, _PLAIN)
        },
        write_statistics=[field.name for field in batch.schema if _is_stored_as_integer(field.type)],
        store_decimal_as_integer=True,
        store_schema=False,
        write_page_checksum=True,
        row_group_size=_ROW_GROUP,
        max_rows_per_page=_ROW_GROUP,
        data_page_size=_PAGE_BYTES,
        write_batch_size=8192,
    )
    return sink.getvalue()


def _is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _is_stored_as_integer(type: pa.DataType) -> bool:
    small_decimal = pa.types.is_decimal(type) and type.precision <= 18
    return bool(pa.types.is_integer(type) or pa.types.is_temporal(type) or small_decimal)
