"""Compare what a store says with what SELECT said."""

from collections import Counter

from psycopg.types.string import TextLoader


def _plain(value):
    return repr([_plain(item) for item in value]) if isinstance(value, list) else value


def selected(db, table):
    """The table's column names and rows, with the types that cdckit gives as text read as text."""
    cursor = db.cursor()
    for name in ("json", "jsonb", "uuid", "inet", "interval"):
        cursor.adapters.register_loader(name, TextLoader)
    rows = cursor.execute(f"SELECT * FROM {table}").fetchall()
    return [column.name for column in cursor.description], Counter(tuple(map(_plain, row)) for row in rows)


def rebuilt(store, table, at=None):
    result = store.table(table).as_of(at)
    return result.relation.columns, Counter(tuple(map(_plain, row)) for row in result.fetchall())


def assert_current(store, db, *tables):
    for table in tables:
        assert rebuilt(store, table) == selected(db, table), table


def snapshots(store, table):
    """How many snapshots with rows the table has had."""
    return store.sql(f"SELECT count(DISTINCT _position) FROM changes('{table}') WHERE _op = 'snapshot'").fetchone()[0]
