"""Hold a store that was captured live to the server, and to the server's own files."""

import pyarrow as pa

import cdckit
from tests.conformance import assert_rows, noted
from tests.live.killing import eventually
from tests.workload import truth

ITEMS = "CREATE TABLE live.items (id INT PRIMARY KEY, name VARCHAR(20), price FLOAT)"


def start_afresh(server, *statements):
    """A database `live` that is older than the log."""
    server.execute("DROP DATABASE IF EXISTS live", "CREATE DATABASE live", *statements)
    server.reset_logs()


def rows(store, table="live.items", at=None):
    return sorted(store.table(table).as_of(at).fetchall())


def ops(store, table="live.items"):
    return [op for (op,) in store.sql(f"select _op from changes('{table}') order by _seq").fetchall()]


def gaps(store):
    return [cause for cause in store.coverage().arrow()["cause"].to_pylist() if "log is missing" in (cause or "")]


def until(following, condition=lambda: True):
    """Wait until a capture has caught up and the condition holds. Raise its error if it fails."""
    eventually(lambda: following.wait(0) or (following.status == "following" and condition()))


def assert_current(store, server, database="live"):
    with server.connect(database=database, init_command="SET time_zone = '+00:00'") as connection:
        for name, _ in server.execute(f"SHOW FULL TABLES FROM {database} WHERE Table_type = 'BASE TABLE'"):
            state = truth.select(connection.cursor(), name)
            with noted(name):
                assert_rows(pa.table(store.table(f"{database}.{name}").as_of()), state.kinds, state.rows)


def from_files(server, folder, **options):
    store = cdckit.open(folder / "files.cdc")
    store.capture(server.log_folder, **options)
    return store
