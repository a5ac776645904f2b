"""Reads indexes and constraints."""

from dataclasses import replace

from cdckit.sources.mysql.clauses import PRIMARY, AddForeignKey, AddIndex, AddPeriod, Clause, Restrict
from cdckit.sources.mysql.definitions import ForeignKey, Index
from cdckit.sources.mysql.tokens import Tokens

INDEX_WORDS = ("KEY", "INDEX")
INDEX_KINDS = ("UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR")

_CONSTRAINTS = ("PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
_ACTIONS = {
    ("CASCADE",): "cascade",
    ("SET", "NULL"): "set null",
    ("SET", "DEFAULT"): "restrict",  # InnoDB never does it
    ("NO", "ACTION"): "restrict",
    ("RESTRICT",): "restrict",
}


def if_exists(tokens: Tokens) -> bool:
    return tokens.accept("IF", "EXISTS")


def if_not_exists(tokens: Tokens) -> bool:
    return tokens.accept("IF", "NOT", "EXISTS")


def at_key(tokens: Tokens) -> bool:
    """Whether a key or constraint comes next, rather than a column. VECTOR and PERIOD may also name columns."""
    if tokens.key == "VECTOR":
        named = tokens.peek(2).key == "(" and tokens.peek(3).is_name
        return tokens.session.mariadb and (named or tokens.peek(1).key in (*INDEX_WORDS, "("))
    if tokens.key == "PERIOD":
        return tokens.peek(1).key in ("FOR", "IF")
    return tokens.key in ("CONSTRAINT", *_CONSTRAINTS, *INDEX_WORDS, *INDEX_KINDS)


def read_key(tokens: Tokens, database: str) -> list[Clause]:
    """`database` is the table's own, where a foreign key's parent is unless it says otherwise."""
    if tokens.accept("PERIOD"):
        if_not_exists(tokens)
        tokens.expect("FOR")
        return [AddPeriod(Index(tokens.name(), tuple(tokens.enclosed(tokens.name))))]
    constraint = read_constraint_name(tokens)
    if tokens.accept("CHECK"):
        skip_check(tokens)
        return [Restrict()]
    kind = tokens.accept_any((*_CONSTRAINTS, *INDEX_KINDS))
    tokens.accept_any(INDEX_WORDS)
    optional = if_not_exists(tokens)
    name = "" if tokens.key in ("(", "USING") else tokens.column_name()
    if kind == "FOREIGN":
        columns = tuple(tokens.enclosed(tokens.name))
        key = read_reference(tokens, constraint or name * tokens.session.mariadb, columns, database)
        return [AddForeignKey(key, constraint or name, optional)]
    index = read_index(tokens, PRIMARY if kind == "PRIMARY" else name or constraint)
    return [AddIndex(index, kind in ("PRIMARY", "UNIQUE"), optional)]


def read_constraint_name(tokens: Tokens) -> str:
    if not tokens.accept("CONSTRAINT"):
        return ""
    if_not_exists(tokens)
    return "" if tokens.key in (*_CONSTRAINTS, "REFERENCES") else tokens.column_name()


def read_index(tokens: Tokens, name: str, hashed: bool = False) -> Index:
    """Read an index from after its name."""
    hashed |= read_hashed(tokens)
    parts = tokens.enclosed(lambda: _read_part(tokens))
    while not tokens.ended and tokens.key not in (",", ")", "PARTITION", "REMOVE"):
        if tokens.key in ("USING", "TYPE"):
            hashed = read_hashed(tokens)
        else:
            tokens.skip()
    columns = [part for part in parts if part]
    if not name and parts[0] is None:
        name = "functional_index"
    index = Index(name, tuple(column for column, _ in columns), computed=hashed or None in parts)
    return replace(index, prefixes=tuple((column, prefix) for column, prefix in columns if prefix))


def read_hashed(tokens: Tokens) -> bool:
    """Whether USING HASH comes next on MariaDB, which then indexes a hidden column."""
    return bool(tokens.accept_any(("USING", "TYPE"))) and tokens.setting() == "hash" and tokens.session.mariadb


def read_reference(tokens: Tokens, name: str, columns: tuple[str, ...], database: str) -> ForeignKey:
    tokens.expect("REFERENCES")
    parent = tokens.table_name(database)
    # Where no columns are named, MariaDB means those of the same names, and MySQL the primary key.
    parent_columns = tuple(tokens.enclosed(tokens.name)) if tokens.key == "(" else columns * tokens.session.mariadb
    if tokens.accept("MATCH"):
        tokens.take()
    actions = {"DELETE": "restrict", "UPDATE": "restrict"}
    while tokens.key == "ON" and (event := tokens.peek(1).key) in actions:
        tokens.position += 2
        words = next((words for words in _ACTIONS if tokens.accept(*words)), None)
        if words is None:
            raise tokens.error("what the foreign key does")
        actions[event] = _ACTIONS[words]
    return ForeignKey(name, columns, parent, parent_columns, actions["DELETE"], actions["UPDATE"])


def skip_check(tokens: Tokens) -> None:
    tokens.group()
    if not tokens.accept("NOT", "ENFORCED"):
        tokens.accept("ENFORCED")


def _read_part(tokens: Tokens) -> tuple[str, int] | None:
    """A column and the length of its prefix, or None for an expression."""
    part = None
    if tokens.key == "(":
        tokens.group()
    else:
        part = tokens.name(), tokens.enclosed(tokens.integer)[0] if tokens.key == "(" else 0
    tokens.accept_any(("ASC", "DESC"))
    tokens.accept("WITHOUT", "OVERLAPS")
    return part
