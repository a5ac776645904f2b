"""The two sync targets, behind one interface: a DuckDB file, and fakesnow held to rules that it does not enforce."""

import datetime as dt
import re
import socket
import warnings
from collections import Counter
from contextlib import contextmanager

import duckdb
import pytest

from cdckit.outputs.sync.duckdb_file import DuckDBFile
from cdckit.outputs.sync.snowflake import Snowflake
from cdckit.query import quoting
from tests.conformance import document


class DuckDBWarehouse:
    dialect = DuckDBFile
    spell = str

    def __init__(self, folder):
        self.url = folder / "it's [a] warehouse.duckdb"

    def query(self, sql):
        with duckdb.connect(self.url) as connection:
            cursor = connection.execute(sql)
            return [entry[0] for entry in cursor.description], cursor.fetchall()

    def run(self, sql):
        return self.query(sql)[1]

    def table(self, name):
        return quoting.name(self.spell(name))

    def rows(self, name, columns="*"):
        return sorted(self.run(f"SELECT {columns} FROM {self.table(name)}"), key=repr)

    def tables(self):
        return {name.lower() for (name,) in self.run("SELECT table_name FROM information_schema.tables")}

    def comparable(self, value, type):
        return value.__class__, value if isinstance(value, dt.datetime) else repr(value)  # UTC has several names

    def assert_equal(self, store, table, **options):
        """Its live rows are those of `as_of`."""
        expected, types = store.table(table).as_of(**options), store.table(table).schema | {"_unknown": "VARCHAR[]"}
        names, rows = self.query(f"SELECT * FROM {self.table(table.rpartition('.')[2])}")
        if (flag := self.spell("is_deleted")) in names:
            rows = [row for row in rows if not row[names.index(flag)]]
        assert set(names) - {flag} == set(map(self.spell, expected.columns))
        order = [names.index(self.spell(name)) for name in expected.columns]
        kinds = [types.get(name, "") for name in expected.columns]
        found = Counter(tuple(map(self.comparable, (row[index] for index in order), kinds)) for row in rows)
        assert found == Counter(tuple(map(self.comparable, row, kinds)) for row in expected.fetchall())


class SnowflakeWarehouse(DuckDBWarehouse):
    dialect = Snowflake
    spell = staticmethod(str.upper)
    url = "snowflake://work/analytics/mirror"

    def __init__(self, connector):
        self.connector = connector

    def query(self, sql):
        with self.connector.connect(database="analytics", schema="mirror") as connection:
            cursor = connection.cursor().execute(sql)
            return cursor._arrow_table.column_names, cursor.fetchall()  # its description fails on some types

    def tables(self):
        found = self.run("SELECT table_name FROM information_schema.tables WHERE table_schema = 'MIRROR'")
        return {name.lower() for (name,) in found}

    def comparable(self, value, type):
        if value is not None and (type == "JSON" or type.endswith("[]")):
            return document(value)
        if isinstance(value, dt.timedelta):
            return value // dt.timedelta.resolution
        return bytes(value) if isinstance(value, bytearray) else "NaN" if value != value else value


def _strictly(execute):
    def checked(self, sql):
        verb = sql.split()[0]
        self.in_transaction = verb == "BEGIN" or (getattr(self, "in_transaction", False) and verb != "COMMIT")
        assert not (self.in_transaction and verb in ("CREATE", "ALTER", "DROP", "PUT")), "DDL would commit"
        assert not re.search("ALTER COLUMN|PRIMARY KEY", sql), "Snowflake would not do as fakesnow does"
        if verb == "PUT":
            files = re.match(r"PUT 'file://(.*?)' ", sql)[1]
            types = {row[1] for row in duckdb.sql(f"DESCRIBE FROM read_parquet('{files}')").fetchall()}
            assert not [type for type in types if re.search(r"^U|INTERVAL|\[|JSON", type)], "Snowflake would misread"
        return execute(self, sql)

    return checked


@contextmanager
def fake_snowflake():
    import fakesnow
    import snowflake.connector

    def local_only(_, address, connect=socket.socket.connect):
        assert isinstance(address, str) or address[0] == "127.0.0.1", f"a connection to {address}"
        return connect(_, address)

    with fakesnow.patch(), pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="fakesnow")
        patch.setattr(Snowflake, "execute", _strictly(Snowflake.execute))
        patch.setattr(socket.socket, "connect", local_only)
        yield SnowflakeWarehouse(snowflake.connector)


def actions(synced):
    return {table.rpartition(".")[2]: entry.action for table, entry in synced.tables.items()}
