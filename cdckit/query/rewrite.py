"""Make a user's SQL runnable: put queries in place of table names, AT clauses and cdckit's functions.

sqlglot only finds the places. The rest of the text reaches DuckDB as it was typed.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import duckdb
from sqlglot import TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError

from cdckit.model.errors import BadQuery
from cdckit.model.points import Point
from cdckit.query import functions, quoting
from cdckit.query.as_of import as_of
from cdckit.query.cuts import Cut
from cdckit.query.functions import FUNCTIONS
from cdckit.query.result import Result
from cdckit.query.view import View

Edit = tuple[int, int, str]

_EXPLAIN = re.compile(r"(?i)\s*EXPLAIN(\s+ANALY[SZ]E)?\b")
_NAMED_ARGUMENT = exp.Kwarg | exp.PropertyEQ | exp.EQ


def run(view: View, query: str, at: Point | None, partial: bool) -> Result:
    rewriter = _Rewriter(view, at, partial)
    rewritten = rewriter.rewrite(query)
    try:
        return Result(view, rewritten, cut=rewriter.cuts.pop() if len(rewriter.cuts) == 1 else None)
    except BadQuery as error:
        for name in rewriter.unknown if isinstance(error.__cause__, duckdb.CatalogException) else ():
            if re.search(rf"\b{re.escape(name.rpartition('.')[2])}\b", str(error)):
                view.full_name(name)  # says which tables there are
        raise


class _Rewriter:
    def __init__(self, view: View, at: Point | None, partial: bool) -> None:
        self._view, self._at, self._partial = view, at, partial
        self.cuts: set[Cut] = set()
        self.unknown: list[str] = []  # names that are left for DuckDB to find

    def _state(self, name: str, own: Point | None) -> str:
        table = as_of(self._view, name, self._at if own is None else own, partial=self._partial)
        self.cuts.add(table.cut)
        return table.sql

    def rewrite(self, query: str) -> str:
        if explain := _EXPLAIN.match(query):
            return explain[0] + self.rewrite(query[explain.end() :])
        if re.fullmatch(r"(?i)\s*SHOW\s+(ALL\s+)?TABLES\s*;?\s*", query):
            return FUNCTIONS["tables"](self._view)
        try:
            self._tokens = DuckDB().tokenize(query)
            for token, following in pairwise(self._tokens):
                if following.token_type == TokenType.LT and token.token_type in DuckDB.parser_class.NESTED_TYPE_TOKENS:
                    token.token_type = TokenType.VAR  # in `range < 3`, sqlglot would see the start of a type
            statements = [statement for statement in DuckDB().parser().parse(self._tokens, query) if statement]
        except SqlglotError as problem:
            try:
                duckdb.extract_statements(query)
            except duckdb.Error as error:
                raise BadQuery(str(error)) from None
            raise BadQuery(f"The tables in this query cannot be told: {str(problem).splitlines()[0]}") from None
        if len(statements) != 1:
            raise BadQuery("Give one SQL statement.")
        self._index = {token.start: index for index, token in enumerate(self._tokens)}
        pieces, done = [], 0
        for start, stop, text in sorted(self._edits(statements[0])):
            if start >= done:  # an edit inside an argument was made when that was evaluated
                pieces += [query[done:start], text]
                done = stop
        return "".join(pieces) + query[done:]

    def _edits(self, statement: Any) -> Iterator[Edit]:
        replaced = set()
        for table in statement.find_all(exp.Table):
            if isinstance(table.this, exp.Anonymous) and table.this.name.lower() in FUNCTIONS:
                start = table.this.meta["start"]
                yield (
                    start,
                    self._closing(self._index[start]),
                    self._aliased(table, table.this.name, self._call(table.this)),
                )
            elif isinstance(table.this, exp.Identifier) and not _names_cte(table):
                given = ".".join(part.name for part in table.parts)
                if name := self._view.find(given):
                    replaced.add(given.lower())
                    yield from self._table_edits(table, name)
                else:
                    self.unknown.append(given)
                    if table.args.get("when"):
                        self._view.full_name(given)
        for column in statement.find_all(exp.Column):
            qualifiers = column.parts[:-1]  # a subquery's columns cannot be named through a database
            if len(qualifiers) > 1 and ".".join(part.name for part in qualifiers).lower() in replaced:
                yield qualifiers[0].meta["start"], qualifiers[-1].meta["start"], ""

    def _table_edits(self, table: Any, name: str) -> Iterator[Edit]:
        start, stop, at = table.parts[0].meta["start"], table.parts[-1].meta["end"] + 1, None
        if when := table.args.get("when"):
            if when.name.upper() != "AT" or (at := self._evaluate(when.expression)) is None:
                raise BadQuery(
                    "Write AT (TIMESTAMP => time) or AT (VERSION => 'position'), with a value that is not NULL."
                )
            index = self._index[table.parts[-1].meta["start"]] + 1
            while self._tokens[index].text.upper() != "AT" or self._tokens[index + 1].token_type != TokenType.L_PAREN:
                index += 1
            yield self._tokens[index].start, self._closing(index), ""
        yield start, stop, self._aliased(table, table.name, self._state(name, at))

    def _aliased(self, table: Any, name: str, sql: str) -> str:
        bare = table.alias or isinstance(table.parent, exp.Describe | exp.Summarize | exp.Copy)
        return f"({sql})" if bare else f"({sql}) AS {quoting.name(name)}"

    def _closing(self, index: int) -> int:
        """The end of the parenthesis that opens after a token."""
        depth = 0
        for token in self._tokens[index + 1 :]:
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if not depth:
                break
        return token.end + 1

    def _call(self, call: Any) -> str:
        given = [self._evaluate(item) for item in call.expressions if not isinstance(item, _NAMED_ARGUMENT)]
        named = {
            i.this.name.lower(): self._evaluate(i.expression)
            for i in call.expressions
            if isinstance(i, _NAMED_ARGUMENT)
        }
        defaults = {"at": self._at, "until": self._at, "end": self._at, "partial": self._partial}
        return functions.call(self._view, call.name.lower(), given, named, defaults)

    def _evaluate(self, expression: Any) -> Any:
        if expression.is_int:
            return expression.to_py()
        if expression.is_string:
            return expression.name
        inner = _Rewriter(self._view, self._at, self._partial)
        return self._view.fetch(inner.rewrite(f"SELECT {expression.sql('duckdb')}"))[0][0]


def _names_cte(table: Any) -> bool:
    node, within = table, set()
    while not table.db and (node := node.parent):
        within.add(id(node))
        clause = next((child for child in node.iter_expressions() if isinstance(child, exp.With)), None)
        for cte in clause.expressions if clause else ():
            if clause and id(cte) in within and not clause.recursive:
                break  # it sees only the ones before it
            if cte.alias.lower() == table.name.lower():
                return True
    return False
