"""Random schema changes.

Each is a generator that edits the model and then yields the statement that does the same on the server. It yields
nothing if it does not suit the table. One that invents or loses values sets `in_doubt`.
"""

from copy import deepcopy
from dataclasses import replace

from tests.workload import column_types as types
from tests.workload import schema
from tests.workload.schema import Column, column_name, names

# A new NOT NULL column of these types is filled with zero, '' or the first member.
HAVE_IMPLICIT_DEFAULT = {*types.INTEGER_BITS, "DECIMAL", "DOUBLE", "VARCHAR", "TEXT", "ENUM", "SET", "DATE", "TIME"}
MOST_TABLES = 7


def pick(rng, columns):
    """One of `columns` at random, as a list, which is empty if they are."""
    return rng.sample(columns, min(1, len(columns)))


def place(rng, table, column):
    index = rng.randint(0, len(table.columns))
    table.columns.insert(index, column)
    return f"AFTER `{table.columns[index - 1].name}`" if index else "FIRST"


def add(rng, table, column):
    return f"ALTER TABLE {table.name} ADD COLUMN {table.define(column)} {place(rng, table, column)}"


def modify(table, column, column_type):
    column.type, column.default, column.optional = column_type, None, column.nullable
    return f"ALTER TABLE {table.name} MODIFY {table.define(column)}"


def primary_key(table):
    return [clause for clause in table.constraints if clause.startswith("PRIMARY KEY")]


def add_column(rng, flavor, tables, table):
    column = schema.random_column(rng, flavor, types.every_type(rng, flavor)[0])
    if not column.optional and column.type.name not in HAVE_IMPLICIT_DEFAULT:
        column.nullable = True
    yield add(rng, table, column)


def add_computed_column(rng, flavor, tables, table):
    choices = [Column(column_name(rng), types.date_time("DATETIME", 6), default="CURRENT_TIMESTAMP(6)", optional=True)]
    if flavor == "mariadb":
        choices.append(Column(column_name(rng), types.floating("DOUBLE"), default="(RAND())", optional=True))
    if not table.has_foreign_keys:
        choices.append(schema.generated_column(rng))
    table.in_doubt = True
    yield add(rng, table, rng.choice(choices))


def drop_column(rng, flavor, tables, table):
    if len(table.free) > 1:
        column = rng.choice([column for column in table.columns if not column.pinned])
        table.columns.remove(column)
        yield f"ALTER TABLE {table.name} DROP COLUMN `{column.name}`"


def rename_column(rng, flavor, tables, table):
    column = rng.choice(table.free)
    old, column.name = column.name, column_name(rng)
    if flavor == "5.7" or rng.random() < 0.5:
        yield f"ALTER TABLE {table.name} CHANGE `{old}` {table.define(column)}"
    else:
        yield f"ALTER TABLE {table.name} RENAME COLUMN `{old}` TO `{column.name}`"


def move_column(rng, flavor, tables, table):
    column = rng.choice(table.free)
    table.columns.remove(column)
    yield f"ALTER TABLE {table.name} MODIFY {table.define(column)} {place(rng, table, column)}"


def set_default(rng, flavor, tables, table):
    for column in pick(rng, [column for column in table.free if column.type.takes_default]):
        column.default, column.optional = schema.constant(rng, column.type), True
        yield f"ALTER TABLE {table.name} ALTER COLUMN `{column.name}` SET DEFAULT {column.default}"


def wider(old):
    match old.name, *old.arguments:
        case ("TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT",):
            return types.integer("BIGINT", old.unsigned)
        case ("BIGINT",):
            return types.decimal(22, 2)
        case ("DECIMAL", precision, scale) if precision < 60 and scale < 30:
            return types.decimal(precision + 5, scale + 1)
        case ("FLOAT",):
            return types.floating("DOUBLE")
        case ("CHAR" | "VARCHAR", length):
            return types.text("VARCHAR", length + 250, old.charset)
        case ("VARBINARY", length):
            return types.binary("VARBINARY", length + 250)
        case ("TINYTEXT" | "TEXT",):
            return types.text("MEDIUMTEXT", 100, old.charset)
        case ("DATE",):
            return types.date_time("DATETIME", 0)
        case ("DATETIME" | "TIMESTAMP", _):
            return types.date_time(old.name, 6)
        case ("TIME", _):
            return types.time(6)
    return None


def narrower(old):
    match old.name, *old.arguments:
        case ("DECIMAL", precision, scale) if scale:
            return types.decimal(precision, 0)
        case ("DATETIME", _):
            return types.date()
        case ("TIME", digits) if digits:
            return types.time(0)
        case ("DOUBLE",):
            return types.floating("FLOAT")
    return None


def widen_column(rng, flavor, tables, table):
    for column in pick(rng, [column for column in table.free if wider(column.type)]):
        yield modify(table, column, wider(column.type))


def narrow_column(rng, flavor, tables, table):
    for column in pick(rng, [column for column in table.free if narrower(column.type)]):
        table.in_doubt = True
        yield modify(table, column, narrower(column.type))


def edit_members(rng, flavor, tables, table):
    for column in pick(rng, [column for column in table.free if column.type.name in ("ENUM", "SET")]):
        labels = list(column.type.labels)
        if len(labels) != 64:  # a SET holds no more
            labels.append(f"new{len(labels)}")
        if rng.random() < 0.5:
            rng.shuffle(labels)
        yield modify(table, column, types.members(column.type.name, labels, column.type.charset))


def in_utf8mb4(old):
    # CONVERT TO may pick a larger TEXT type, which a later MODIFY must not shrink again.
    return replace(old, name="LONGTEXT" if old.name.endswith("TEXT") else old.name, charset="utf8mb4")


def convert_column(rng, flavor, tables, table):
    for column in pick(rng, [column for column in table.free if column.type.charset]):
        yield modify(table, column, in_utf8mb4(column.type))


def convert_table(rng, flavor, tables, table):
    # Every server garbles the non-ASCII members of an ENUM or SET in CONVERT TO, so those go first, by MODIFY.
    for column in table.columns:
        if column.type.labels and column.type.charset != "utf8mb4":
            yield modify(table, column, in_utf8mb4(column.type))
    table.charset = "utf8mb4"
    for column in table.columns:
        if column.type.charset:
            column.type = in_utf8mb4(column.type)
    yield f"ALTER TABLE {table.name} CONVERT TO CHARACTER SET utf8mb4"


def set_default_charset(rng, flavor, tables, table):
    table.charset = rng.choice(schema.CHARSETS)
    yield f"ALTER TABLE {table.name} DEFAULT CHARSET={table.charset}"


def drop_or_add_primary_key(rng, flavor, tables, table):
    key = [table.column(name) for name in table.key]
    if primary_key(table):
        table.constraints = []
        yield f"ALTER TABLE {table.name} DROP PRIMARY KEY"
    elif not table.constraints and all(column.type.takes_default for column in key):
        table.constraints = [f"PRIMARY KEY ({names(key)})"]
        # MySQL 9.6 sometimes crashes when it does this in place.
        yield f"ALTER TABLE {table.name} ADD {table.constraints[0]}, ALGORITHM=COPY"


def add_counter_key(rng, flavor, tables, table):
    if not table.constraints and not table.partitioning and table.key != ["counter"]:
        column = Column("counter", types.integer("INT"), pool=schema.FEW_NUMBERS, pinned=True)
        table.key, table.constraints, table.in_doubt = ["counter"], ["PRIMARY KEY (counter)"], True
        where = place(rng, table, column)
        yield f"ALTER TABLE {table.name} ADD COLUMN counter INT AUTO_INCREMENT PRIMARY KEY {where}"


def truncate(rng, flavor, tables, table):
    table.in_doubt = False
    yield f"TRUNCATE TABLE {table.name}"


def drop(tables, table):
    tables.remove(table)
    return f"DROP TABLE {table.name}"


def recreate(rng, flavor, tables, table):
    yield drop(tables, table)
    column_types = types.every_type(rng, flavor)[:8]
    tables.append(schema.random_table(rng, flavor, table.name, column_types, rng.choice(schema.KEY_STYLES)))
    tables[-1].family = table.family
    yield tables[-1].create()


def new_name(rng, table):
    return f"{table.family}_{rng.randrange(10**6)}"


def twin(rng, tables, table):
    tables.append(replace(deepcopy(table), name=new_name(rng, table), in_doubt=False))
    return tables[-1]


def rename_table(rng, flavor, tables, table):
    old, table.name = table.name, new_name(rng, table)
    yield rng.choice(["RENAME TABLE {} TO {}", "ALTER TABLE {} RENAME TO {}"]).format(old, table.name)


def cut_over(rng, flavor, tables, table):
    """What gh-ost and pt-online-schema-change do."""
    shadow = twin(rng, tables, table)
    yield f"CREATE TABLE {shadow.name} LIKE {table.name}"
    yield from add_column(rng, flavor, tables, shadow)
    columns = names(table.writable)
    yield f"INSERT IGNORE INTO {shadow.name} ({columns}) SELECT {columns} FROM {table.name}"
    live, draft = table.name, shadow.name
    table.name, shadow.name = new_name(rng, table), live
    yield f"RENAME TABLE {live} TO {table.name}, {draft} TO {live}"
    yield drop(tables, table)


def create_from_select(rng, flavor, tables, table):
    if len(tables) < MOST_TABLES:
        copy = twin(rng, tables, table)
        copy.columns, copy.constraints, copy.partitioning = copy.writable, [], None
        for column in copy.columns:
            column.optional = False  # the server rounds some defaults in the CREATE TABLE that it logs
        yield f"CREATE TABLE {copy.name} CHARSET={copy.charset} SELECT {names(copy.columns)} FROM {table.name}"


def swap_names(rng, flavor, tables, table):
    for other in pick(rng, [other for other in tables if other.family == table.family and other is not table]):
        table.name, other.name = other.name, table.name
        yield f"RENAME TABLE {table.name} TO spare, {other.name} TO {table.name}, spare TO {other.name}"


def partition(rng, flavor, tables, table):
    key = table.column(table.key[0])
    if key.type.name in types.INTEGER_BITS and rng.random() < 0.5:
        table.partitioning = "RANGE"
        parts = (f"PARTITION p{n} VALUES LESS THAN {end}" for n, end in enumerate(["(3)", "(6)", "MAXVALUE"]))
        yield f"ALTER TABLE {table.name} PARTITION BY RANGE ({key.name}) ({', '.join(parts)})"
    elif key.type.takes_default:
        table.partitioning = "KEY"
        yield f"ALTER TABLE {table.name} PARTITION BY KEY ({key.name}) PARTITIONS 3"
    else:
        return
    yield from rng.choice([rearrange_partitions, remove_partitioning, empty_partition, exchange_partition])(
        rng, tables, table
    )


def rearrange_partitions(rng, tables, table):
    if table.partitioning == "RANGE":
        yield f"ALTER TABLE {table.name} REORGANIZE PARTITION p0, p1 INTO (PARTITION p0 VALUES LESS THAN (6))"
    else:
        yield f"ALTER TABLE {table.name} {rng.choice(['COALESCE PARTITION 1', 'ADD PARTITION PARTITIONS 1'])}"


def remove_partitioning(rng, tables, table):
    table.partitioning = None
    yield f"ALTER TABLE {table.name} REMOVE PARTITIONING"


def empty_partition(rng, tables, table):
    table.in_doubt = True
    yield f"ALTER TABLE {table.name} {'DROP' if table.partitioning == 'RANGE' else 'TRUNCATE'} PARTITION p0"


def exchange_partition(rng, tables, table):
    other = twin(rng, tables, table)
    yield f"CREATE TABLE {other.name} LIKE {table.name}"
    yield from remove_partitioning(rng, tables, other)
    table.in_doubt = other.in_doubt = True
    yield f"ALTER TABLE {table.name} EXCHANGE PARTITION p0 WITH TABLE {other.name}"
    yield drop(tables, other)


FOR_ANY_TABLE = [
    *(add_column, add_column, add_computed_column, drop_column, rename_column, move_column, set_default),
    *(widen_column, widen_column, narrow_column, edit_members, convert_column, set_default_charset, rename_table),
]
FOR_UNRELATED_TABLES = [
    *(convert_table, drop_or_add_primary_key, add_counter_key, truncate, recreate),
    *(cut_over, create_from_select, swap_names, partition),
]


def random_change(rng, flavor, tables, table):
    changes = FOR_ANY_TABLE if table.has_foreign_keys else FOR_ANY_TABLE + FOR_UNRELATED_TABLES
    return rng.choice(changes)(rng, flavor, tables, table)
