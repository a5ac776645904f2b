"""Random statements that write rows. Each function takes the generator, the server's flavor and a table."""

from tests.workload import documents
from tests.workload.column_types import INTEGER_BITS
from tests.workload.schema import names


def values(rng, table, columns, count):
    rows = [f"({', '.join(column.value(rng) for column in columns)})" for _ in range(count)]
    if not table.constraints and rng.random() < 0.5:
        rows.append(rows[0])
    return f"{table.name} ({names(columns)}) VALUES {', '.join(rows)}"


def some_rows(rng, most=3):
    """Needs no key, and can pick one of two equal rows."""
    return f"ORDER BY RAND({rng.randrange(1000)}) LIMIT {rng.randint(1, most)}"


def assignments(rng, table):
    columns = [column for column in table.writable if column.name not in table.key]
    chosen = rng.sample(columns, rng.randint(1, min(4, len(columns))))
    return ", ".join(f"{table.name}.`{column.name}` = {column.value(rng)}" for column in chosen)


def insert(rng, flavor, table, count=None):
    columns = [column for column in table.writable if not column.optional or rng.random() < 0.7]
    return f"INSERT IGNORE INTO {values(rng, table, columns, count or rng.randint(1, 4))}"


def replace(rng, flavor, table):
    return f"REPLACE INTO {values(rng, table, table.writable, rng.randint(1, 2))}"


def upsert(rng, flavor, table):
    rows = values(rng, table, table.writable, rng.randint(1, 3))
    return f"INSERT INTO {rows} ON DUPLICATE KEY UPDATE {assignments(rng, table)}"


def update(rng, flavor, table):
    return f"UPDATE {table.name} SET {assignments(rng, table)} {some_rows(rng)}"


def edit_documents(rng, flavor, table):
    columns = [f"`{column.name}`" for column in table.writable if column.type.name == "JSON"]
    if not columns:
        return update(rng, flavor, table)
    chosen = rng.sample(columns, rng.randint(1, len(columns)))
    edits = ", ".join(f"{column} = {documents.edit(rng, flavor, column)}" for column in chosen)
    return f"UPDATE {table.name} SET {edits} {some_rows(rng)}"


def change_key(rng, flavor, table):
    column = table.column(rng.choice(table.key))
    name = column.name
    if column.type.name in INTEGER_BITS and rng.random() < 0.4:
        # Each row takes the key that the one before it has just left.
        return f"UPDATE {table.name} SET {name} = {name} + 1 WHERE {name} BETWEEN 0 AND 99 ORDER BY {name} DESC"
    return f"UPDATE {table.name} SET {name} = {column.value(rng)} {some_rows(rng, 1)}"


def delete(rng, flavor, table):
    return f"DELETE FROM {table.name} {some_rows(rng, 2)}"


def update_two_tables(rng, first, second):
    changes = f"{assignments(rng, first)}, {assignments(rng, second)}"
    return f"UPDATE {first.name}, {second.name} SET {changes} WHERE RAND({rng.randrange(1000)}) < 0.1"


WEIGHTS = {insert: 5, replace: 2, upsert: 2, update: 4, edit_documents: 4, change_key: 3, delete: 2}


def random_statement(rng, flavor, table):
    return rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0](rng, flavor, table)
