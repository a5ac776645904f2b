"""Splits SQL into tokens as the server does, and gives the grammars a cursor over them."""

import re
from collections.abc import Callable, Container, Iterator
from functools import cache
from typing import NamedTuple, TypeVar

from lark import Lark
from lark.utils import TextSlice

from cdckit.sources.mysql.definitions import Session, TableName

ANSI_QUOTES = 1 << 2
NO_BACKSLASH_ESCAPES = 1 << 20

# Pieces of regular expressions, also for the scanners that hurry over text too long to tokenize.
LETTER = r"[^\x00-#%-/:-@\[-^`{-\x7f]"  # letters, digits, $, _ and all that is not ASCII
COMMENT = r"(?:\#[^\n]*+|--(?![^\x00-\x20])[^\n]*+|/\*(?!M?!)(?s:.*?)(?:\*/|\Z))"
GAP = rf"(?:[ \t-\r]++|{COMMENT})"

_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}
_COMMENT_REST = re.compile(r"(?s)(?:/\*.*?\*/|(?!\*/).)*+\*/")  # a versioned comment may hold plain ones
_NEVER = 999999  # mariadb-dump hides a client command behind this version
_Item = TypeVar("_Item")


class ParseError(Exception):
    """The statement is not one that the grammar knows."""


class Token(NamedTuple):
    kind: str  # word, name (in quotes), string, number, hex, bits, symbol or end
    text: str  # without quotes and escapes
    key: str = ""  # what the grammar matches: a word in upper case, or a symbol

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "name")


END = Token("end", "")


def quoted_patterns(sql_mode: int) -> tuple[str, str]:
    """The regular expressions of a quoted name and of a string."""

    def plain(quote: str) -> str:
        return f"(?:{quote}[^{quote}]*+{quote})++"

    def escaped(quote: str) -> str:
        return rf"(?:{quote}[^{quote}\\]*+(?:\\(?s:.)[^{quote}\\]*+)*+{quote})++"

    names, strings = ('`"', "'") if sql_mode & ANSI_QUOTES else ("`", "'\"")
    return "|".join(map(plain, names)), "|".join(map(plain if sql_mode & NO_BACKSLASH_ESCAPES else escaped, strings))


def quoting(session: Session) -> int:
    """The bits of the SQL mode that decide where tokens end."""
    return session.sql_mode & (ANSI_QUOTES | NO_BACKSLASH_ESCAPES)


def unquote(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0])


def tokenize(sql: str, session: Session) -> Iterator[Token]:
    """Lazy, so that the start of a long statement costs no more than a short one."""
    lex = _lexer(quoting(session)).lex
    stream = lex(sql)
    versioned = False
    while (token := next(stream, None)) is not None:
        kind, text = token.type, token.value
        if kind in ("WORD", "SYMBOL"):
            yield Token(kind.lower(), text, text.upper() if text.isascii() else text)
        elif kind == "NAME":
            yield Token("name", unquote(text))
        elif kind == "STRING":
            yield Token("string", unquote(text) if session.sql_mode & NO_BACKSLASH_ESCAPES else _unescape(text))
        elif kind == "NUMBER":
            yield Token("number", text)
        elif kind in ("HEX", "BITS"):
            yield Token(kind.lower(), text[2:].rstrip("'"))
        elif kind == "OPEN" and _is_code(text, session):
            versioned = True
        elif kind == "OPEN" and (rest := _COMMENT_REST.match(sql, token.end_pos or 0)):
            stream = lex(TextSlice(sql, rest.end(), len(sql)))
        elif kind == "CLOSE" and versioned:
            versioned = False
        else:
            yield Token("symbol", text, text)  # nothing matches it


@cache
def _lexer(sql_mode: int) -> Lark:
    name, string = quoted_patterns(sql_mode)
    exponent = "(?:[eE][-+]?[0-9]+)?"
    # The first that matches wins. A name may start with digits, and after a dot it may be nothing else.
    terminals = {
        "GAP": f"{GAP}++",
        "HEX": rf"[xX]'[0-9a-fA-F]*'|(?<!\.)0x[0-9a-fA-F]++(?!{LETTER})",
        "BITS": rf"[bB]'[01]*'|(?<!\.)0b[01]++(?!{LETTER})",
        "NUMBER": rf"(?<!\.)[0-9]++(?:\.[0-9]*{exponent}|{exponent}(?!{LETTER}))"
        rf'|(?<!{LETTER})(?<![`"])\.[0-9]+{exponent}',
        "WORD": f"{LETTER}+",
        "NAME": name,
        "STRING": string,
        "OPEN": r"/\*M?!(?:[0-9]{5,6})?",
        "CLOSE": r"\*/(?!\*)",
        "UNCLOSED": r"""['"`](?s:.*)""",
        "SYMBOL": "(?s:.)",
    }
    # Lark expands the escapes of a pattern before compiling it, and ends it at a slash.
    literals = (pattern.replace("/", r"\/") for pattern in terminals.values())
    rules = (
        f"{kind}.{-rank}: /{literal}/" for rank, (kind, literal) in enumerate(zip(terminals, literals, strict=True))
    )
    return Lark("\n".join((f"start: {'|'.join(terminals)}", *rules, "%ignore GAP")), parser=None, lexer="basic")


def _is_code(opener: str, session: Session) -> bool:
    """Whether this server runs what is in a versioned comment."""
    marker, _, digits = opener.partition("!")
    version = int(digits or 0)
    if version > session.version or version == _NEVER:
        return False
    if marker.endswith("M"):
        return session.mariadb
    return not (session.mariadb and 50700 <= version <= 99999)


def _unescape(text: str) -> str:
    if "\\" not in text:
        return unquote(text)
    quote = text[0]
    return re.sub(
        rf"(?s)\\(.)|{quote}{quote}", lambda match: _ESCAPES.get(match[1], match[1]) if match[1] else quote, text[1:-1]
    )


class Tokens:
    """A place in a statement. `accept` and `expect` take keywords and symbols in the order they must come."""

    def __init__(self, sql: str, session: Session) -> None:
        self.session = session
        self.position = 0
        self._stream = tokenize(sql, session)
        self._seen: list[Token] = []

    def peek(self, ahead: int = 0) -> Token:
        index = self.position + ahead
        while index >= len(self._seen):
            self._seen.append(next(self._stream, END))
        return self._seen[index]

    @property
    def key(self) -> str:
        return self.peek().key

    @property
    def ended(self) -> bool:
        return self.peek() is END or self.key == ";"

    def take(self) -> Token:
        if (token := self.peek()) is END:
            raise self.error("more")
        self.position += 1
        return token

    def at(self, *keys: str) -> bool:
        return all(self.peek(ahead).key == key for ahead, key in enumerate(keys))

    def accept(self, *keys: str) -> bool:
        if found := self.key == keys[0] and self.at(*keys):
            self.position += len(keys)
        return found

    def accept_any(self, keys: Container[str]) -> str | None:
        return self.take().key if self.key in keys else None

    def expect(self, *keys: str) -> None:
        if not self.accept(*keys):
            raise self.error(" ".join(keys))

    def expect_end(self) -> None:
        while self.accept(";"):
            pass
        if not self.ended:
            raise self.error("the end of the statement")

    def error(self, wanted: str) -> ParseError:
        found = "the end" if self.peek() is END else repr(self.peek().text[:40])
        return ParseError(f"expected {wanted} but found {found}")

    def name(self) -> str:
        if not self.peek().is_name:
            raise self.error("a name")
        return self.take().text

    def setting(self) -> str:
        """The value of an option, in lower case: a name or a string, perhaps after an equals sign."""
        self.accept("=")
        return (self.take().text if self.peek().kind == "string" else self.name()).lower()

    def column_name(self) -> str:
        """Older servers let a column's table and database precede it."""
        self.accept(".")
        name = self.name()
        while self.accept("."):
            name = self.name()
        return name

    def table_name(self, database: str | None = None) -> TableName:
        self.accept(".")
        first = self.name()
        if self.key == "." and self.peek(1).is_name:
            self.take()
            return TableName(first, self.name())
        return TableName(self.session.database if database is None else database, first)

    def integer(self) -> int:
        token = self.peek()
        if token.kind != "number" or not token.text.isdecimal() or len(token.text) > 20:
            raise self.error("a whole number")
        return int(self.take().text)

    def separated(self, read: Callable[[], _Item]) -> list[_Item]:
        """One or more, with commas between."""
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def enclosed(self, read: Callable[[], _Item]) -> list[_Item]:
        self.expect("(")
        items = self.separated(read)
        self.expect(")")
        return items

    def group(self) -> list[Token]:
        """Pass a pair of parentheses and return what they hold."""
        self.expect("(")
        start, depth = self.position, 1
        while depth:
            key = self.take().key
            depth += (key == "(") - (key == ")")
        return self._seen[start : self.position - 1]

    def skip(self) -> None:
        """Pass one token, or one pair of parentheses."""
        if self.key == "(":
            self.group()
        else:
            self.take()

    def skip_until(self, *keys: str) -> None:
        """Go to the first of these that is outside parentheses and not part of a dotted name, or to the end."""
        while not self.ended and self.key not in keys:
            self.accept(".")
            self.skip()
