"""Turn a query into a DataFrame from the inside out, so that each part's columns and types are known to the next."""

from collections.abc import Mapping
from typing import Any

import duckdb
import sqlglot
from pyspark.sql import DataFrame, SparkSession, functions
from sqlglot import exp

from cdckit.query.spark import spelling
from cdckit.query.spark.casts import converted
from cdckit.query.spark.expressions import Renderer
from cdckit.query.spark.scans import FILE_COLUMNS, scan
from cdckit.query.view import View

_KEPT = "_qualifies"
_MODIFIERS = ("joins", "where", "order", "limit", "offset")

Named = Mapping[str, DataFrame]


def to_frame(session: SparkSession, view: View, sql: str) -> DataFrame:
    """With the names that DuckDB gives its columns, and the nearest types."""
    relation = view.relation(sql)
    frame = _Translation(session, view).query(sqlglot.parse_one(sql, "duckdb"), {})
    return frame.select(
        *(
            functions.col(spelling.name(name)).cast(spelling.spark_type(type, spelling.true_name)).alias(name)
            for name, type in zip(relation.columns, relation.types, strict=True)
        )
    )


class _Translation:
    def __init__(self, session: SparkSession, view: View) -> None:
        self._session, self._view = session, view
        self._scans: dict[tuple[str, bool], DataFrame] = {}

    def query(self, node: Any, named: Named) -> DataFrame:
        if defined := node.args.pop("with_", None):
            for each in defined.expressions:
                named = {**named, each.alias: self.query(each.this, named)}
        if not isinstance(node, exp.Select) and (lost := [name for name in _MODIFIERS if node.args.get(name)]):
            raise NotImplementedError(f"{lost} on a {node.key} has no form for Spark")
        match node:
            case exp.Subquery():
                return self.query(node.this, named)
            case exp.Union() if not node.args["distinct"]:
                left, right = self.query(node.this, named), self.query(node.expression, named)
                return self._by_name(left, right) if node.args.get("by_name") else left.union(right)
            case exp.Except() if not node.args["distinct"]:
                return self.query(node.this, named).exceptAll(self.query(node.expression, named))
        return self._select(node.assert_is(exp.Select), named)

    def _select(self, select: exp.Select, named: Named) -> DataFrame:
        if (first := select.args.get("from_")) and (joins := first.this.args.pop("joins", None)):
            select.set("joins", joins)  # sqlglot hangs them on the table where a query starts with FROM
        clauses = [*filter(None, [first]), *select.args.get("joins", ())]
        sources = [clause.this for clause in clauses]
        for index, (clause, source) in enumerate(zip(clauses, sources, strict=True)):
            alias = source.alias or (source.name if source.name in named else f"t{index}")
            clause.set("this", exp.Var(this=f"{{t{index}}} AS {spelling.name(alias)}"))
        scanning = any(isinstance(source.this, exp.Func) for source in sources)
        numbered = scanning and any(column.name in FILE_COLUMNS for column in select.find_all(exp.Column))
        inputs: dict[str, Any] = {f"t{index}": self._source(s, named, numbered) for index, s in enumerate(sources)}
        stars = [star for star in select.expressions if isinstance(star, exp.Star)]
        if qualify := select.args.pop("qualify", None):
            select.append("expressions", exp.alias_(qualify.this, _KEPT, copy=False))

        def type_of(value: str) -> str:
            listed = ", ".join(clause.this.name for clause in clauses)
            probe = self._session.sql(f"SELECT {value} {'FROM' * bool(listed)} {listed}", **inputs)
            return spelling.duckdb_type(probe.schema[0].dataType)

        apart = len(clauses) == 2 and clauses[1].side == "FULL" and clauses[1].args.get("on") == exp.false()
        sql = Renderer(self._session, self._view, type_of)(select)
        if apart:  # Spark would try every pair of rows
            left, right = (self._session.sql(sql, **inputs | {t: inputs[t].limit(0)}) for t in inputs)
            return left.union(right)
        frame = self._session.sql(sql, **inputs)
        frame = frame.where(_KEPT).drop(_KEPT) if qualify else frame
        return frame.drop(*FILE_COLUMNS) if numbered and stars else frame

    def _source(self, source: Any, named: Named, numbered: bool) -> DataFrame:
        if not isinstance(source, exp.Table) or source.args.get("joins"):
            return self.query(source, named)
        if isinstance(source.this, exp.Identifier):
            return named[source.name]
        if (key := (source.this.sql("duckdb"), numbered)) not in self._scans:
            self._scans[key] = scan(self._session, self._view, source.this, numbered=numbered)
        return self._scans[key]

    def _by_name(self, left: DataFrame, right: DataFrame) -> DataFrame:
        """Where a column has two types, as it may in two shards, DuckDB says which one holds both."""
        one, other = ({f.name.lower(): spelling.duckdb_type(f.dataType) for f in side.schema} for side in (left, right))
        if differing := [name for name in one if other.get(name, one[name]) != one[name]]:
            blanks = (", ".join(f"NULL::{types[name]}" for name in differing) for types in (one, other))
            common = self._view.relation(" UNION ALL ".join(f"SELECT {blank}" for blank in blanks)).types
            wanted = dict(zip(differing, common, strict=True))
            left, right = self._retyped(left, one, wanted), self._retyped(right, other, wanted)
        return left.unionByName(right, allowMissingColumns=True)

    def _retyped(
        self, frame: DataFrame, types: Mapping[str, str], wanted: Mapping[str, duckdb.sqltypes.DuckDBPyType]
    ) -> DataFrame:
        casts = {
            name: functions.expr(converted(self._session, f"`{name}`", types[name], str(type)))
            for name, type in wanted.items()
            if duckdb.sqltype(types[name]) != type
        }
        return frame.withColumns(casts) if casts else frame
