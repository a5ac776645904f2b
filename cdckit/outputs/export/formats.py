"""One writer per file format. Each streams a relation to a path and returns the number of rows."""

import uuid
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyRelation

from cdckit.model.errors import BadQuery
from cdckit.outputs.export.values import for_columnar, for_json, inert_select_list, json_line, select_list
from cdckit.query import quoting
from cdckit.query.engine import reporting_failures

_BATCH_ROWS = 1 << 16
_SPELLINGS = {"ndjson": "jsonl", "feather": "arrow", "ipc": "arrow", "ddb": "duckdb"}
_COMPRESSED = (".gz", ".zst")  # DuckDB compresses text by these endings


def write(relation: DuckDBPyRelation, path: Path, format: str) -> int:
    with reporting_failures():
        return _WRITERS[format](relation, path)


def known_format(format: str) -> str:
    if format not in _WRITERS:
        raise BadQuery(f"There is no file format '{format}'. Give one of {', '.join(_WRITERS)}.")
    return str(format)


def format_of(path: Path) -> str:
    compressed = path.suffix in _COMPRESSED
    ending = (Path(path.stem) if compressed else path).suffix.lower().removeprefix(".")
    format = _SPELLINGS.get(ending, ending)
    if format not in (("csv", "jsonl") if compressed else _WRITERS):
        endings = ", ".join(dict.fromkeys(map(extension, _WRITERS)))
        raise BadQuery(f"The name {path.name} does not tell a format. End it in one of {endings}.")
    return format


def extension(format: str) -> str:
    return "." + format.removeprefix("raw-")


def _run(relation: DuckDBPyRelation, statement: str) -> int:
    """The statement knows the relation as `result`."""
    outcome = relation.query("result", statement)
    return 0 if outcome is None else int(sum(count for (count,) in outcome.fetchall()))


def _copy(relation: DuckDBPyRelation, columns: str, path: Path, options: str) -> int:
    return _run(relation, f"COPY (SELECT {columns} FROM result) TO {quoting.path(path)} ({options})")


def _parquet(relation: DuckDBPyRelation, path: Path) -> int:
    return _copy(relation, select_list(relation, for_columnar), path, "FORMAT parquet")


def _csv(relation: DuckDBPyRelation, path: Path) -> int:
    return _copy(relation, inert_select_list(relation), path, "FORMAT csv, HEADER")


def _raw_csv(relation: DuckDBPyRelation, path: Path) -> int:
    return _copy(relation, "*", path, "FORMAT csv, HEADER")


def _jsonl(relation: DuckDBPyRelation, path: Path) -> int:
    if "JSON" in map(str, relation.types):
        return _copy(relation, json_line(relation), path, "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''")
    return _copy(relation, select_list(relation, for_json), path, "FORMAT json")


def _arrow(relation: DuckDBPyRelation, path: Path) -> int:
    reader, rows = relation.project(select_list(relation, for_columnar)).to_arrow_reader(_BATCH_ROWS), 0
    with pa.ipc.new_file(str(path), reader.schema) as file:
        for batch in reader:
            file.write_batch(batch)
            rows += len(batch)
    return rows


def _duckdb(relation: DuckDBPyRelation, path: Path) -> int:
    database = f"export_{uuid.uuid4().hex}"  # every connection of the store sees what is attached
    table = f"{database}.main.{quoting.name(path.stem)}"
    _run(relation, f"ATTACH {quoting.path(path)} AS {database} (TYPE duckdb)")
    try:
        _run(relation, f"CREATE TABLE {table} AS FROM result")
        return _run(relation, f"SELECT count(*) FROM {table}")
    finally:
        _run(relation, f"DETACH {database}")


def _xlsx(relation: DuckDBPyRelation, path: Path) -> int:
    from cdckit.outputs.export.workbook import workbook  # only this format needs xlsxwriter

    with workbook(path) as book:
        return book.add(path.stem, relation)


_WRITERS: dict[str, Callable[[DuckDBPyRelation, Path], int]] = {
    "parquet": _parquet,
    "csv": _csv,
    "raw-csv": _raw_csv,
    "jsonl": _jsonl,
    "arrow": _arrow,
    "xlsx": _xlsx,
    "duckdb": _duckdb,
}
