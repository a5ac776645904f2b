"""The DuckDB instance that a store's queries share."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from cdckit.model.errors import BadQuery, StoreError


def connect() -> duckdb.DuckDBPyConnection:
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(Path(tempfile.gettempdir()) / f"cdckit-{uuid.uuid4().hex}"),
    }
    connection = duckdb.connect(config=config)
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


@contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        message = str(error).partition("\n\nLINE ")[0]  # the line would be of the generated SQL
        if remote := message.partition("\nStoreError: ")[2]:  # raised while DuckDB read a published file
            raise StoreError(remote) from None
        if any(f"{folder}/" in message.replace("\\", "/") for folder in ("events", "resolved")):
            raise StoreError(f"A file of the store cannot be read: {message}. Restore it, or capture anew.") from error
        raise BadQuery(message) from error
