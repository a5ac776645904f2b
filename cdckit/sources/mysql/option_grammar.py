"""Reads the options of tables and databases, and partitioning."""

from collections.abc import Iterable

from cdckit.sources.mysql.charsets import charset_of_collation
from cdckit.sources.mysql.clauses import Clause, MoveRows, Restrict, SetCharset, SetEngine, SetVersioning
from cdckit.sources.mysql.column_grammar import BINARY_COLLATION, accept_charset, read_collation
from cdckit.sources.mysql.tokens import Tokens

QUERY_STARTS = ("SELECT", "WITH", "VALUES", "TABLE")

# Any other option is known by its equals sign, which these may omit.
_OPTION_NAMES = """
    AUTO_INCREMENT AUTOEXTEND_SIZE AVG_ROW_LENGTH CHECKSUM COMMENT COMPRESSION CONNECTION DELAY_KEY_WRITE ENCRYPTION
    ENGINE_ATTRIBUTE INSERT_METHOD KEY_BLOCK_SIZE MAX_ROWS MIN_ROWS PACK_KEYS PAGE_CHECKSUM PASSWORD ROW_FORMAT
    SECONDARY_ENGINE SECONDARY_ENGINE_ATTRIBUTE SEQUENCE STATS_AUTO_RECALC STATS_PERSISTENT STATS_SAMPLE_PAGES STORAGE
    TABLE_CHECKSUM TABLESPACE TRANSACTIONAL ALGORITHM LOCK
"""
_OPTIONS = frozenset(_OPTION_NAMES.split())
_ENGINE_ALIASES = {"innobase": "innodb", "heap": "memory", "merge": "mrg_myisam", "ndb": "ndbcluster", "maria": "aria"}


def accept_option(tokens: Tokens) -> list[Clause] | None:
    """Read one option. Most say nothing about columns or rows."""
    start = tokens.position
    tokens.accept("DEFAULT")
    if charset := accept_charset(tokens):
        return [SetCharset(charset)]
    if tokens.accept("COLLATE"):
        return [SetCharset(collation=read_collation(tokens))]
    if tokens.accept("ENGINE") or tokens.accept("STORAGE", "ENGINE"):
        engine = tokens.setting()
        return [SetEngine(_ENGINE_ALIASES.get(engine, engine))]
    if tokens.accept("WITH", "SYSTEM", "VERSIONING"):
        return [SetVersioning(True)]
    if tokens.accept("UNION"):
        tokens.accept("=")
        tokens.expect("(")
        merged = []
        while not tokens.accept(")"):
            merged.append(tokens.table_name())
            tokens.accept(",")
        return [MoveRows("the tables that it merges were changed", tuple(merged))]
    if tokens.key in _OPTIONS or (tokens.peek().is_name and tokens.peek(1).key == "="):
        tokens.take()
    elif not (
        tokens.accept("DATA", "DIRECTORY") or tokens.accept("INDEX", "DIRECTORY") or tokens.accept("READ", "ONLY")
    ):
        tokens.position = start
        return None
    tokens.accept("=")
    tokens.take()
    return []


def accept_partitioning(tokens: Tokens) -> list[Clause]:
    """Pass PARTITION BY and all that belongs to it, up to the query that may follow."""
    if not tokens.accept("PARTITION", "BY"):
        return []
    while not (tokens.ended or at_query(tokens) or tokens.at("START", "TRANSACTION")):
        tokens.skip()
    return [Restrict()]


def at_query(tokens: Tokens) -> bool:
    if tokens.key in ("AS", "IGNORE", "REPLACE"):
        return True
    ahead = 0
    while tokens.peek(ahead).key == "(":
        ahead += 1
    return tokens.peek(ahead).key in QUERY_STARTS


def charset_options(
    clauses: Iterable[Clause], inherited: tuple[str | None, str | None] = (None, None)
) -> tuple[str | None, str | None]:
    """The character set and collation that a statement's options come to."""
    charset = collation = None
    for clause in clauses:
        if isinstance(clause, SetCharset):
            charset, collation = clause.charset or charset, clause.collation or collation
    return settle_charset(charset, collation, inherited)


def settle_charset(
    charset: str | None, collation: str | None, inherited: tuple[str | None, str | None]
) -> tuple[str | None, str | None]:
    """A collation implies its character set and a character set resets the collation. Else both are inherited."""
    if charset == "default":
        charset = None
    if collation is None:
        return (charset, None) if charset else inherited
    if collation == BINARY_COLLATION or collation.startswith("uca1400"):  # these fit any character set
        charset = charset or inherited[0]
        return charset, None if charset in (None, "binary") else f"{charset}_{collation}"
    return charset_of_collation(collation), None if collation == "binary" else collation
