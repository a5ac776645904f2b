"""Literals, defaults and the expressions of generated columns. Nothing here is evaluated."""

import re
from collections.abc import Iterable, Mapping

from cdckit.sources.mysql.clauses import Default
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.mysql.tokens import LETTER, NO_BACKSLASH_ESCAPES, Token, Tokens, tokenize
from cdckit.sources.mysql.values import Literal

_KEYWORDS = {"NULL": Literal("null", ""), "TRUE": Literal("number", "1"), "FALSE": Literal("number", "0")}
_UNICODE = ("N", "_UTF8", "_UTF8MB3", "_UTF8MB4")
_WIDE = ("_UCS2", "_UTF16", "_UTF16LE", "_UTF32")
_STRINGS = ("string", "hex", "bits")
_PLAIN_NAME = re.compile(rf"(?![0-9]){LETTER}+")
_SPELLING = Session(sql_mode=NO_BACKSLASH_ESCAPES)


def read_string(tokens: Tokens) -> Literal:
    if tokens.peek().kind not in _STRINGS:
        raise tokens.error("a string")
    kind, text, _ = tokens.take()
    if kind != "string":
        return Literal("hex" if kind == "hex" else "bits", text)
    while tokens.peek().kind == "string":
        text += tokens.take().text
    return Literal("string", text)


def read_default(tokens: Tokens) -> Default:
    start, depth = tokens.position, 0
    while tokens.accept("("):
        depth += 1
    literal = _read_literal(tokens)
    if literal and all(tokens.accept(")") for _ in range(depth)):
        return literal
    tokens.position = start
    _skip_operand(tokens)
    return "computed"


def read_expression(tokens: Tokens) -> str:
    """An expression in parentheses, in one spelling whatever its case, spacing and quotes."""
    start = tokens.position
    inner = tokens.group()
    end = tokens.position
    tokens.position = start + 1
    if tokens.key == "(" and len(tokens.group()) == len(inner) - 2:  # SHOW CREATE TABLE doubles them
        inner = inner[1:-1]
    tokens.position = end
    return _spell(inner)


def names_in(expression: str) -> set[str]:
    """In lower case: the columns that an expression reads, among its other words."""
    return {token.text for token in tokenize(expression, _SPELLING) if token.is_name}


def rename_in(expression: str, names: Mapping[str, str]) -> str:
    """`names` has its keys in lower case."""
    tokens = tokenize(expression, _SPELLING)
    return _spell(
        token._replace(text=names.get(token.text, token.text)) if token.is_name else token for token in tokens
    )


def _spell(tokens: Iterable[Token]) -> str:
    def spell(token: Token) -> str:
        if token.is_name:
            name = token.text.lower()
            return name if _PLAIN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"
        if token.kind in _STRINGS:
            return {"hex": "x'", "bits": "b'", "string": "'"}[token.kind] + token.text.replace("'", "''") + "'"
        return token.text

    return " ".join(map(spell, tokens))


def _read_literal(tokens: Tokens) -> Default:
    sign = tokens.accept_any(("-", "+"))
    token = tokens.peek()
    if token.kind == "number":
        return Literal("number", "-" * (sign == "-") + tokens.take().text)
    if sign:
        return None
    if token.kind in _STRINGS:
        return read_string(tokens)
    if token.key in _KEYWORDS:
        return _KEYWORDS[tokens.take().key]
    if tokens.accept("\\", "N"):
        return _KEYWORDS["NULL"]
    if token.kind == "word" and tokens.peek(1).kind in _STRINGS:
        return _introduced(tokens.take().key, read_string(tokens))
    return None


def _introduced(prefix: str, literal: Literal) -> Default:
    """Read DATE '...' or _charset '...', whose prefix says how to take the bytes that the client sent."""
    if literal.kind == "string" and (prefix in _UNICODE or (literal.text.isascii() and prefix not in _WIDE)):
        return literal
    if literal.kind == "hex" and prefix in _UNICODE and len(literal.text) % 2 == 0:
        return Literal("string", bytes.fromhex(literal.text).decode("utf-8", "surrogateescape"))
    return "computed"


def _skip_operand(tokens: Tokens) -> None:
    """Pass what may follow DEFAULT with no parentheses around it. MariaDB allows calls, columns and variables."""
    if tokens.accept("NEXT", "VALUE", "FOR") or tokens.accept("PREVIOUS", "VALUE", "FOR"):
        tokens.table_name()
    elif tokens.accept("CASE"):
        depth = 1
        while depth:
            key = tokens.take().key
            depth += (key == "CASE") - (key == "END")
    elif tokens.key == "(":
        tokens.group()
    else:
        while tokens.accept("@"):
            pass
        tokens.column_name()
        if tokens.key == "(":
            tokens.group()
