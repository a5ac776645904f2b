"""What the generator knows of its tables, and how it draws them."""

from dataclasses import dataclass, field

from tests.workload import column_types as types
from tests.workload.column_types import Type

CHARSETS = ["utf8mb4", "latin1", "cp1251"]
KEY_STYLES = ["single", "composite", "text", "prefix", "unique", "none"]
FEW_NUMBERS = [str(number) for number in range(1, 9)]
# The usual collations hold each of the first three pairs to be one key.
FEW_WORDS = ["'ada'", "'ADA'", "'bob'", "'Bob'", "'é'", "'e'", "'cy'", "'dee'", "''"]


@dataclass
class Column:
    name: str
    type: Type
    nullable: bool = False
    default: str | None = None
    optional: bool = False  # an INSERT may leave it out
    pool: list[str] | None = None  # a key's few values, so that rows collide
    generated: str | None = None
    pinned: bool = False  # a key or another column depends on it, so DDL leaves it alone
    extra: str = ""

    def value(self, rng):
        if self.nullable and rng.random() < 0.2:
            return "NULL"
        return rng.choice(self.pool) if self.pool else self.type.draw(rng)


@dataclass
class Table:
    name: str
    family: str  # tables that were copied from each other, or are tied by foreign keys
    charset: str
    columns: list[Column]
    key: list[str] = field(default_factory=list)  # the columns that are, were or could be its key
    constraints: list[str] = field(default_factory=list)
    has_foreign_keys: bool = False
    partitioning: str | None = None
    in_doubt: bool = False  # DDL invented or lost values that the log does not show

    @property
    def writable(self):
        return [column for column in self.columns if not column.generated]

    @property
    def free(self):
        return [column for column in self.writable if not column.pinned]

    @property
    def has_virtual_column(self):
        return any("VIRTUAL" in column.generated for column in self.columns if column.generated)

    def column(self, name):
        return next(column for column in self.columns if column.name == name)

    def define(self, column):
        start = f"`{column.name}` {column.type.sql(self.charset)}"
        if column.generated:
            return f"{start} {column.generated}"
        default = f" DEFAULT {column.default}" if column.default else ""
        return f"{start} {'NULL' if column.nullable else 'NOT NULL'}{default}{column.extra}"

    def create(self):
        parts = ", ".join([*map(self.define, self.columns), *self.constraints])
        return f"CREATE TABLE {self.name} ({parts}) DEFAULT CHARSET={self.charset}"


def names(columns):
    return ", ".join(f"`{column.name}`" for column in columns)


def column_name(rng):
    return rng.choice(["c{}", "c{}", "Col{}", "a b {}", "é{}"]).format(rng.randrange(10**6))


def constant(rng, column_type):
    """A literal for a DEFAULT clause. Table definitions are kept in three-byte UTF-8, so it has no emoji."""
    while True:
        value = column_type.draw(rng)
        if not value.startswith("REPEAT") and "😀" not in value:
            return value


def random_column(rng, flavor, column_type):
    nullable = rng.random() < 0.7
    default = constant(rng, column_type) if column_type.takes_default and rng.random() < 0.4 else None
    extra = " INVISIBLE" if nullable and flavor != "5.7" and rng.random() < 0.05 else ""
    return Column(column_name(rng), column_type, nullable, default, optional=nullable or bool(default), extra=extra)


def generated_column(rng):
    column_type, expression = rng.choice(
        [(types.integer("BIGINT"), "base + 1"), (types.text("VARCHAR", 20, "utf8mb4"), "CONCAT('#', base)")]
    )
    return Column(column_name(rng), column_type, generated=f"AS ({expression}) {rng.choice(['VIRTUAL', 'STORED'])}")


def key_column(rng, name, column_type):
    pool = [column_type.draw(rng) for _ in range(6)]
    if column_type.charset:
        pool = FEW_WORDS
    elif column_type.name in types.INTEGER_BITS:
        pool += FEW_NUMBERS
    return Column(name, column_type, pool=pool, pinned=True)


def random_key(rng, style):
    """The key's columns and its clause."""
    number = types.integer(rng.choice(list(types.INTEGER_BITS)), rng.random() < 0.5)
    word = types.text(rng.choice(["CHAR", "VARCHAR"]), 10, rng.choice(["utf8mb4", "latin1", "utf16"]))
    other = rng.choice([word, types.decimal(12, 3), types.date_time("DATETIME", 3), types.binary("VARBINARY", 8)])
    key_types, clause = {
        "single": ([number], "PRIMARY KEY (k0)"),
        "composite": ([number, other], "PRIMARY KEY (k1, k0)"),
        "text": ([word], "PRIMARY KEY (k0)"),
        "prefix": ([types.text("TEXT", 10, "utf8mb4")], "PRIMARY KEY (k0(2))"),
        "unique": ([rng.choice([number, other])], "UNIQUE KEY (k0)"),
        "none": ([number], None),
    }[style]
    return [key_column(rng, f"k{index}", column_type) for index, column_type in enumerate(key_types)], clause


def random_table(rng, flavor, name, column_types, key_style):
    key, clause = random_key(rng, key_style)
    columns = [*key, *(random_column(rng, flavor, column_type) for column_type in column_types)]
    rng.shuffle(columns)
    columns.insert(0, Column("base", types.integer("INT"), nullable=True, optional=True, pinned=True))
    if rng.random() < 0.5:
        columns.insert(rng.randint(1, len(columns)), generated_column(rng))
    return Table(name, name, rng.choice(CHARSETS), columns, [column.name for column in key], [clause] if clause else [])


def random_tables(rng, flavor, count):
    """Tables that have every type between them, and no two the same style of key."""
    deck = types.every_type(rng, flavor)
    styles = rng.sample(KEY_STYLES, count)
    return [random_table(rng, flavor, f"t{n}", deck[n::count], style) for n, style in enumerate(styles)]


def related_tables(rng, flavor):
    """Three generations. The parent's key is part of the child's, so that a change of it cascades twice."""
    key_type, pool = rng.choice([(types.integer("INT"), FEW_NUMBERS), (types.text("VARCHAR", 9, "utf8mb4"), FEW_WORDS)])
    deck = types.every_type(rng, flavor)

    def link(name, nullable=False):
        return Column(name, key_type, nullable, pool=pool, pinned=True)

    def number(name, count, nullable=False):
        return Column(name, types.integer("INT"), nullable, pool=FEW_NUMBERS[:count], pinned=True)

    def table(name, key, links, foreign_key):
        columns = [*key, *links, *(random_column(rng, flavor, deck.pop()) for _ in range(2))]
        constraints = [f"PRIMARY KEY ({names(key)})", f"FOREIGN KEY {foreign_key}"]
        return Table(name, "related", "utf8mb4", columns, [c.name for c in key], constraints, has_foreign_keys=True)

    def action():
        return rng.choice(["CASCADE", "SET NULL"])

    return [
        table("parent", [link("id")], [link("boss", True)], f"(boss) REFERENCES parent (id) ON DELETE {action()}"),
        table(
            "child",
            [link("parent_id"), number("n", 2)],
            [],
            "(parent_id) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE",
        ),
        table(
            "grandchild",
            [number("id", 8)],
            [link("parent_id", True), number("n", 2, True)],
            f"(parent_id, n) REFERENCES child (parent_id, n) ON DELETE {action()} ON UPDATE {action()}",
        ),
    ]
