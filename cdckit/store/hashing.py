"""Keyed hashes of values, and the key, which is kept outside every store."""

import hashlib
import hmac
import os
import secrets
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.errors import StoreError
from cdckit.model.schema import Constant
from cdckit.store.parquet import flush_to_disk

KEY_VARIABLE = "CDCKIT_MASK_KEY"

_PREFIX = "masked:"
_IS_HASH = f"^{_PREFIX}[0-9a-f]{{32}}$"
_SHORTEST_KEY = 16
_BLOCK = 64  # of SHA-256, in bytes


def key_file() -> Path:
    import typer  # queries must not wait for it

    return Path(typer.get_app_dir("cdckit")) / "mask.key"


def print_of(key: bytes) -> str:
    return hmac.new(key, b"\xffkey print", "sha256").hexdigest()[:16]


def mask_key(known_print: str) -> bytes:
    """The user's key. One is made only for a store that has not been hashed with another."""
    file, key = key_file(), os.environ.get(KEY_VARIABLE, "").strip().encode()
    place = KEY_VARIABLE if key else file
    try:
        if not key and not known_print and not file.exists():
            _make_key(file)
        key = key or file.read_bytes().strip()
    except OSError as error:
        raise StoreError(
            f"The store's masks and erasures need their key, and {file} cannot be used ({error.strerror}). "
            f"Put the key there, or set {KEY_VARIABLE} to it."
        ) from error
    if known_print and known_print != print_of(key):
        raise StoreError(
            f"The key in {place} is not the one that this store's values were hashed or encrypted with. "
            f"Set {KEY_VARIABLE} to that key."
        )
    if len(key) < _SHORTEST_KEY:
        raise StoreError(f"The key in {place} could be guessed. Give it at least {_SHORTEST_KEY} random characters.")
    return key


def _make_key(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as made:
        made.write(f"{secrets.token_hex(32)}\n")
    flush_to_disk(file)


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"temp_directory": ""})
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


def _select(sql: str, columns: dict[str, pa.Array], *parameters: object) -> pa.Array:
    with _engine().cursor() as cursor:
        cursor.register("given", pa.table(columns))
        return cursor.sql(f"SELECT {sql} FROM given", params=list(parameters)).to_arrow_table()[0].combine_chunks()


def _plain(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _bytes_sql(name: str, type: pa.DataType) -> str:
    """The same for a value in each type that a column may be widened to."""
    if type in (pa.binary(), pa.large_binary()):
        return name
    if pa.types.is_decimal(type) and type.scale:
        digits = f"rtrim(rtrim({name}::VARCHAR, '0'), '.')"
        return f"encode(regexp_replace({digits}, '^(-?)(\\.|$)', '\\10\\2'))"  # a pure fraction lacks its zero
    return f"encode({name}::VARCHAR)"


def are_hashed(values: pa.Array) -> bool:
    values = _plain(values)
    is_text = values.type in (pa.string(), pa.large_string())
    return values.null_count == len(values) or (is_text and pc.all(pc.match_substring_regex(values, _IS_HASH)).as_py())


def hashed(values: pa.Array, key: bytes) -> pa.Array:
    """HMAC-SHA256 of each value's text, cut to 128 bits. NULL stays NULL, and a hash stays as it is."""
    values = _plain(values)
    block = (key if len(key) <= _BLOCK else hashlib.sha256(key).digest()).ljust(_BLOCK, b"\0")
    inner, outer = (bytes(byte ^ pad for byte in block) for pad in (0x36, 0x5C))
    sql = f"'{_PREFIX}' || left(sha256($2::BLOB || unhex(sha256($1::BLOB || {_bytes_sql('v', values.type)}))), 32)"
    if values.type in (pa.string(), pa.large_string()):
        sql = f"CASE WHEN regexp_matches(v, '{_IS_HASH}') THEN v ELSE {sql} END"
    return _select(sql, {"v": values}, inner, outer).cast(pa.large_string())


def digests(parts: list[pa.Array], salt: str) -> pa.Array:
    """A 64-bit number for each row of a key's columns, which does not show the key."""
    columns = {f"v{index}": _plain(part) for index, part in enumerate(parts)}
    spelled = ", ".join(f"coalesce(hex({_bytes_sql(name, part.type)}), '-')" for name, part in columns.items())
    return _select(f"('0x' || left(sha256(concat_ws(',', $1::VARCHAR, {spelled})), 16))::UBIGINT", columns, salt)


def typed_constant(constant: Constant, type: str) -> pa.Array:
    """As a segment would hold it."""
    stored = {"INTERVAL": "BIGINT", "JSON": "VARCHAR"}.get(type, type)
    return _select(
        "unhex(v)" if type == "BLOB" else f"TRY_CAST(v AS {stored})", {"v": pa.array([constant.text], "string")}
    )
