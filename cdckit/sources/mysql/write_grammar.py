"""Finds the tables that a statement logged as text writes, and those that a trigger, view or routine may write."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from cdckit.sources.mysql.definitions import Session, TableName
from cdckit.sources.mysql.option_grammar import QUERY_STARTS
from cdckit.sources.mysql.statements import Write
from cdckit.sources.mysql.tokens import (
    COMMENT,
    GAP,
    LETTER,
    ParseError,
    Tokens,
    quoted_patterns,
    quoting,
    tokenize,
    unquote,
)

_VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE")
WRITE_STARTS = (*_VERBS, "LOAD", "WITH", "SELECT", "DO")

_MODIFIERS = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE")
_JOINS = (",", "JOIN", "STRAIGHT_JOIN")
_AFTER_TABLES = ("SET", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "RETURNING", "UNION", "FROM", "UPDATE")
_JOIN_WORDS = ("INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "ON", "USING", "USE", "IGNORE", "FORCE", "FOR")
_NOT_ALIASES = (*_JOINS, *_JOIN_WORDS, *_AFTER_TABLES)
_KEYWORDS = "values|value|row|in|and|or|not|on|as|using|where|from|join|select|exists|partition|set"


class _Scanners(NamedTuple):
    head: re.Pattern[str]
    call: re.Pattern[str]


def accept_plain_write(sql: str, session: Session) -> Write | None:
    """The quick way through a write to one table: its first few words repeat, so they are parsed once."""
    head = _scanners(quoting(session)).head.match(sql)
    tables = head and _tables_of_head(head[1], session)
    return Write(tables, calls_in(sql, session, head.end())) if head and tables else None


def read_write(tokens: Tokens, sql: str) -> Write | None:
    try:
        tables = _read_targets(tokens)
    except ParseError:
        tables = _every_name(sql, tokens.session)
    mentions = calls_in(sql, tokens.session)
    return Write(_distinct(tables), mentions) if tables or mentions else None


def calls_in(sql: str, session: Session, start: int = 0) -> tuple[TableName, ...]:
    """Every name before a parenthesis. Routines are named in lower case, since the server ignores theirs."""
    if sql.find("(", start) < 0:
        return ()
    found = dict.fromkeys(_scanners(quoting(session)).call.findall(sql, start))
    return _distinct(
        TableName(_bare(database) or session.database, _bare(name).lower()) for database, name in found if name
    )


def routine_name(tokens: Tokens) -> TableName:
    database, name = tokens.table_name()
    return TableName(database, name.lower())


def reached_by_body(sql: str, session: Session, view: bool) -> tuple[TableName, ...]:
    """What the definition of a routine, trigger or view may write or call. A view writes the tables it reads."""
    tokens = Tokens(sql, session)
    reached: list[TableName] = []
    previous = ""
    while (token := tokens.peek()).kind != "end":
        start = tokens.position
        with suppress(ParseError):  # the same words have other uses, such as REPLACE(...)
            if view and tokens.accept_any(("FROM", "TABLE")):
                reached += (table for _, table in _read_references(tokens))
            elif tokens.accept("CALL"):
                reached.append(routine_name(tokens))
            elif not view and token.key in _VERBS and previous not in ("BEFORE", "AFTER", "FOR", "KEY", "OR"):
                reached += _read_targets(tokens)
        tokens.position, previous = start + 1, token.key
    return _distinct((*reached, *calls_in(sql, session)))


@cache
def _scanners(sql_mode: int) -> _Scanners:
    quoted, string = quoted_patterns(sql_mode)
    name = f"(?:{LETTER}++|{quoted})"

    def words_until(stop: str) -> str:
        return rf"(?:(?!(?:{stop})(?!{LETTER})){name}|\.|{GAP}){{1,24}}+"

    insert = "(?:INSERT|REPLACE)" + words_until("VALUES|SELECT|SET")
    update = f"UPDATE{words_until('SET')}(?=SET)"
    delete = rf"DELETE{words_until('WHERE')}(?=WHERE|\Z)"
    call = rf"(?:({name}){GAP}*+\.{GAP}*+)?({name}){GAP}*+\("
    # Each match runs over everything up to the next call, so that a megabyte of values is one step.
    other = rf"""[\x00-!%&(-,.:-@]++|{string}|{COMMENT}|{name}(?!{GAP}*+[(.])|(?i:{_KEYWORDS}){GAP}*+\(|[-/]"""
    return _Scanners(
        re.compile(f"{GAP}*+({insert}|{update}|{delete})", re.IGNORECASE | re.ASCII),
        re.compile(rf"""(?:{other})*+(?:{call}|{name}|['"`](?s:.*)|(?s:.)|\Z)"""),
    )


@lru_cache(maxsize=4096)
def _tables_of_head(head: str, session: Session) -> tuple[TableName, ...]:
    try:
        return tuple(_read_targets(Tokens(head, session)))
    except ParseError:
        return ()


def _read_targets(tokens: Tokens) -> list[TableName]:
    derived = _read_with(tokens)
    verb = tokens.take().key
    while tokens.accept_any(_MODIFIERS):
        pass
    if verb == "LOAD" and tokens.key in ("DATA", "XML"):
        tokens.skip_until("TABLE")
        tokens.expect("TABLE")
        return [tokens.table_name()]
    if verb in ("INSERT", "REPLACE"):
        tokens.accept("INTO")
        table = tokens.table_name()
        if tokens.key == ".":
            raise tokens.error("a table")
        return [table]
    if verb not in ("UPDATE", "DELETE"):
        return []
    targets = _read_update(tokens) if verb == "UPDATE" else _read_delete(tokens)
    if tokens.key == "." or not targets:
        raise tokens.error("a table")
    return [table for table in targets if table not in derived] or targets


def _read_with(tokens: Tokens) -> list[TableName]:
    def read() -> TableName:
        name = tokens.table_name()
        tokens.skip_until("AS")
        tokens.expect("AS")
        tokens.group()
        return name

    if not tokens.accept("WITH"):
        return []
    tokens.accept("RECURSIVE")
    return tokens.separated(read)


def _read_update(tokens: Tokens) -> list[TableName]:
    references = list(_read_references(tokens))
    if len(references) == 1:
        return [references[0][1]]
    tokens.expect("SET")

    def assigned() -> list[TableName]:
        path = [tokens.name()]
        while tokens.accept("."):
            path.append(tokens.name())
        tokens.skip_until(",", "WHERE")
        return _referred(references, path[-2] if len(path) > 1 else None)

    return [table for tables in tokens.separated(assigned) for table in tables]


def _read_delete(tokens: Tokens) -> list[TableName]:
    def target() -> TableName:
        name = tokens.table_name()
        tokens.accept(".", "*")
        return name

    if tokens.at("HISTORY", "FROM"):
        tokens.take()
    tokens.accept("FROM")
    targets = tokens.separated(target)
    if not tokens.accept_any(("FROM", "USING")):
        return targets
    references = list(_read_references(tokens))
    return [table for name in targets for table in _referred(references, name.table)]


def _referred(references: list[tuple[str, TableName]], alias: str | None) -> list[TableName]:
    """The tables that go by an alias, or all of them where that does not tell."""
    named = [table for name, table in references if alias and name.lower() == alias.lower()]
    return named or [table for _, table in references]


def _read_references(tokens: Tokens) -> Iterator[tuple[str, TableName]]:
    """The tables of a FROM clause with their aliases, less those inside subqueries."""
    depth, expected = 0, True
    while not tokens.ended and (depth or tokens.key not in (*_AFTER_TABLES, ")")):
        if expected and tokens.key == "(" and tokens.peek(1).key not in QUERY_STARTS:
            depth += tokens.accept("(")
        elif expected and (tokens.accept("{", "OJ") or tokens.accept("LATERAL")):
            continue
        elif expected and tokens.peek().is_name and tokens.peek(1).key != "(":
            table = tokens.table_name()
            if tokens.accept("PARTITION"):
                tokens.group()
            tokens.accept("AS")
            alias = tokens.peek()
            yield alias.text if alias.is_name and alias.key not in _NOT_ALIASES else table.table, table
            expected = False
        elif tokens.accept(")"):
            depth -= 1
        else:
            inert = tokens.accept_any((".", "FOR"))  # before a name, or in an index hint's FOR JOIN
            expected = not inert and tokens.key in _JOINS
            tokens.skip()


def _every_name(sql: str, session: Session) -> list[TableName]:
    """A superset of the tables in a statement that the grammar cannot follow."""
    names: list[TableName] = []
    before = previous = ""
    for token in tokenize(sql, session):
        if token.is_name:
            names.append(TableName(before if previous == "." else session.database, token.text))
        before, previous = previous, token.text
    return names


def _bare(name: str) -> str:
    return unquote(name) if name.startswith(("`", '"')) else name


def _distinct(names: Iterable[TableName]) -> tuple[TableName, ...]:
    return tuple(dict.fromkeys(names))
