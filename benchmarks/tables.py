"""The tables that the benchmark logs write to, with SQL that makes lifelike values on the server.

Expressions may use `row_id`, `moment` (a time that rises with every row) and `@words` (see `vocabulary`).
"""

import random
from dataclasses import dataclass, replace

DATABASE = "bench"
WORDS = 4000
WORD_WIDTH = 12


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    inserted: str
    updated: str | None = None


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[Column, ...]
    weight: int = 1


def vocabulary() -> str:
    """Made-up words at a fixed width, the short ones first, as those are drawn most."""
    rng = random.Random(0)
    syllables = [start + vowel + end for start in "bcdfghlmnprstvw" for vowel in "aeiou" for end in ("", "n", "r")]
    words = ["".join(rng.choices(syllables, k=rng.choice((1, 2, 2, 3, 3)))) for _ in range(WORDS)]
    return "".join(word.ljust(WORD_WIDTH) for word in sorted(words, key=len))


def skewed(limit: int) -> str:
    """An integer from 1 to below `limit`, by Zipf's law."""
    return f"FLOOR(POW({limit}, RAND()))"


def words(count: int, separator: str = " ") -> str:
    word = f"RTRIM(SUBSTRING(@words, 1 + {WORD_WIDTH} * {skewed(WORDS)}, {WORD_WIDTH}))"
    return f"CONCAT_WS('{separator}', {', '.join([word] * count)})"


def one_of(*choices: str) -> str:
    return f"ELT({skewed(len(choices) + 1)}, {', '.join(map(repr, choices))})"


def sometimes(chance: float, value: str, otherwise: str = "NULL") -> str:
    return f"IF(RAND() < {chance}, {value}, {otherwise})"


def money(limit: int) -> str:
    return f"ROUND(POW({limit}, RAND()), 2)"


def enum(name: str, *members: str) -> Column:
    return Column(name, f"ENUM{members}", one_of(*members), one_of(*reversed(members)))


def table(name: str, weight: int, *columns: Column) -> Table:
    # `updated_at` makes every update a change, so the server logs exactly the rows that were asked for.
    key = Column("id", "BIGINT UNSIGNED PRIMARY KEY", "row_id")
    created = Column("created_at", "DATETIME NOT NULL", "moment")
    updated = Column("updated_at", "TIMESTAMP(6) NOT NULL", "moment", "moment")
    return Table(name, (key, *columns, created, updated), weight)


CUSTOMERS = table(
    "customers",
    1,
    Column("name", "VARCHAR(80) NOT NULL", words(2)),
    Column("email", "VARCHAR(120) NOT NULL", f"CONCAT({words(2, '.')}, '@example.', {one_of('com', 'org', 'net')})"),
    Column("country", "CHAR(2) NOT NULL", one_of("US", "DE", "GB", "FR", "IN", "BR", "JP", "ES", "CA", "PL")),
    Column("born", "DATE", sometimes(0.6, "'1950-01-01' + INTERVAL FLOOR(RAND() * 20000) DAY")),
    enum("tier", "free", "plus", "business"),
    Column("balance", "DECIMAL(12,2) NOT NULL", sometimes(0.3, money(500), "0"), f"balance + {money(100)}"),
    Column("settings", "JSON", f"JSON_OBJECT('language', {one_of('en', 'de', 'fr', 'es')}, 'news', RAND() < 0.3)"),
)
ORDERS = table(
    "orders",
    3,
    Column("customer_id", "BIGINT UNSIGNED NOT NULL", skewed(200_000)),
    enum("status", "new", "paid", "packed", "shipped", "returned"),
    Column("total", "DECIMAL(12,2) NOT NULL", money(900)),
    Column("address", "VARCHAR(200) NOT NULL", f"CONCAT({skewed(300)}, ' ', {words(3)})"),
    Column("note", "TEXT", sometimes(0.15, words(10))),
    Column("shipped_at", "DATETIME", "NULL", sometimes(0.5, "moment", "shipped_at")),
)
ORDER_ITEMS = table(
    "order_items",
    4,
    Column("order_id", "BIGINT UNSIGNED NOT NULL", "1 + row_id DIV 3"),
    Column("product_id", "INT NOT NULL", skewed(20_000)),
    Column("quantity", "SMALLINT NOT NULL", skewed(6), "quantity + 1"),
    Column("price", "DECIMAL(10,2) NOT NULL", f"{skewed(300)} - 0.01"),
    Column("discount", "DECIMAL(5,4)", sometimes(0.2, f"{skewed(8)} * 0.05")),
)
EVENTS = table(
    "events",
    2,
    Column("customer_id", "BIGINT UNSIGNED", sometimes(0.8, skewed(200_000))),
    enum("kind", "view", "search", "cart", "checkout", "review"),
    Column("duration_ms", "INT NOT NULL", skewed(30_000)),
    Column(
        "details",
        "JSON NOT NULL",
        f"JSON_OBJECT('path', CONCAT('/', {words(2, '/')}), 'device', {one_of('phone', 'desktop', 'tablet')},"
        f" 'tags', JSON_ARRAY({words(1)}, {words(1)}), 'visits', CAST({skewed(50)} AS SIGNED))",
        "JSON_SET(details, '$.visits', CAST(details->'$.visits' AS SIGNED) + 1)",
    ),
)
SHOP = (CUSTOMERS, ORDERS, ORDER_ITEMS, EVENTS)


def wide(columns: int) -> tuple[Table, ...]:
    """One table that repeats the shop's columns, so that only the width differs. Updates touch the first few."""
    pool = list({column.name: column for source in SHOP for column in source.columns[1:-2]}.values())
    repeats = [replace(pool[n % len(pool)], name=f"c{n}", updated=None) for n in range(len(pool), columns - 3)]
    return (table("wide", 1, *pool, *repeats),)


def spread(tables: int) -> tuple[Table, ...]:
    """The shop once per tenant."""
    return tuple(replace(source, name=f"{source.name}_{n}") for n in range(tables // len(SHOP)) for source in SHOP)
