"""A Snowflake schema as a target. The connector reads its own connections.toml, so no secret passes through here."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from cdckit.model.changes import INTEGER_BITS
from cdckit.model.errors import BadQuery, Error, TargetError
from cdckit.outputs.sync.target import Staging, Target

URL = "snowflake://connection-name/database/schema"

_TYPES = {
    **{f"{sign}{name}": "BIGINT" for name in INTEGER_BITS for sign in ("", "U")},
    **{"UBIGINT": "DECIMAL(20,0)", "FLOAT": "DOUBLE", "BLOB": "BINARY", "JSON": "VARIANT"},
    **{"TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMPTZ": "TIMESTAMP_TZ"},
    "INTERVAL": "BIGINT",  # microseconds: Snowflake's TIME stops at a day
}
_PARQUET = "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE)"


class Snowflake(Target):
    longest_name = 255

    def __init__(self, url: str) -> None:
        if not (parts := re.fullmatch(r"snowflake://([^/:@?]+)/([^/?]+)/([^/?]+)/?", url, re.IGNORECASE)):
            raise BadQuery(f"Write the target as {URL}. The account and credentials go in connections.toml.")
        try:
            import snowflake.connector
        except ImportError:
            raise Error("Snowflake needs its connector. Install cdckit's `snowflake` extra.") from None
        self.label, self._failure = url, snowflake.connector.Error
        name, self._database, self._schema = unquote(parts[1]), unquote(parts[2]).upper(), unquote(parts[3]).upper()
        with self._reporting_failures(f"Check [{name}] in connections.toml.", OSError, TypeError, ValueError):
            self._connection = snowflake.connector.connect(
                connection_name=name, database=self._database, schema=self._schema, autocommit=True, timezone="UTC"
            )

    @contextmanager
    def _reporting_failures(self, advice: str, *others: type[Exception]) -> Iterator[None]:
        failures: tuple[type[Exception], ...] = (self._failure, *others)
        try:
            yield
        except failures as error:
            raise TargetError(f"{self.label}: {str(error).rstrip('.')}. {advice}") from error

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        advice = "Check the connection's role and warehouse, and sync again."
        with self._reporting_failures(advice), self._connection.cursor() as cursor:
            cursor.execute(sql)
            return [tuple(row) for row in cursor.fetchall()]

    def close(self) -> None:
        self._connection.close()

    def _about(self, columns: str, view: str, schema: str = "table_schema") -> list[Any]:
        where = f"{schema} = {self.text(self._schema)}"
        return self.execute(
            f"SELECT {columns} FROM {self.column(self._database)}.information_schema.{view} WHERE {where}"
        )

    def comments(self) -> dict[str, str | None]:
        return dict(self._about("table_name, comment", "tables"))

    def columns(self) -> list[tuple[str, str]]:
        return self._about("table_name, column_name", "columns")

    def prepare(self) -> list[str]:
        exists = self._about("schema_name", "schemata", "schema_name")  # a role may lack the right to create one
        return [] if exists else [f"CREATE SCHEMA IF NOT EXISTS {self._place}"]

    @property
    def _place(self) -> str:
        return f"{self.column(self._database)}.{self.column(self._schema)}"

    def spell(self, name: str) -> str:
        return name.upper()

    def table(self, name: str) -> str:
        return f"{self._place}.{self.column(name)}"

    def text(self, value: str) -> str:
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"

    def column_type(self, type: str) -> str:
        return "VARIANT" if type.endswith("[]") else _TYPES.get(type, type)

    def staged(self, stored: str, type: str) -> str:
        if type.endswith("[]"):
            return f"to_json({stored})::VARCHAR"
        numeric = self.column_type(type) in ("BIGINT", "DECIMAL(20,0)", "DOUBLE")  # it rejects large unsigned values
        return f"{stored}::{self.column_type(type)}" if numeric else stored

    def loaded(self, staged: str, type: str) -> str:
        return f"PARSE_JSON({staged})" if self.column_type(type) == "VARIANT" else staged

    def staging(self, name: str, files: Sequence[Path], types: Mapping[str, str]) -> Staging:
        table, stage = self.table(name), f"{self._place}.{self.spell(name)}"
        location = f"@{stage}" if re.fullmatch(r'[\w$".]+', stage, re.ASCII) else self.text(f"@{stage}")
        columns = ", ".join(f"{c} {self.column_type(type).replace('VARIANT', 'VARCHAR')}" for c, type in types.items())
        before = (
            f"CREATE TEMPORARY STAGE {stage}",
            *(f"PUT {self.text(f'file://{file.as_posix()}')} {location} AUTO_COMPRESS = FALSE" for file in files),
            f"CREATE TRANSIENT TABLE {table} ({columns})",
            f"COPY INTO {table} FROM {location} {_PARQUET} MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE PURGE = TRUE",
        )
        return Staging(table, before, (f"DROP TABLE IF EXISTS {table}",))

    def create(self, name: str, query: str, comment: str, *, replace: bool) -> list[str]:
        table = f"OR REPLACE TABLE {self.table(name)} COPY GRANTS" if replace else f"TABLE {self.table(name)}"
        return [f"CREATE {table} COMMENT = {self.text(comment)} AS {query}"]
