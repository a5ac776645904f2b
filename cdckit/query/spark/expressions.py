"""Render one SELECT for Spark, mending the expressions that sqlglot would leave with another meaning."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import duckdb
from pyspark.sql import SparkSession
from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.generator import Generator

from cdckit.query import quoting
from cdckit.query.spark import spelling
from cdckit.query.spark.casts import converted
from cdckit.query.view import View

_READ_ALIKE = re.compile(r"[-+\d:. e]+|true|false")  # constants, as DuckDB spells them


@dataclass(frozen=True)
class Renderer:
    session: SparkSession
    view: View
    type_of: Callable[[str], str]  # of a rendered expression, as DuckDB names it
    generator: Generator = field(
        default_factory=lambda: Dialect.get_or_raise("spark").generator(unsupported_level=ErrorLevel.RAISE)
    )

    def __call__(self, tree: Any) -> str:
        """This uses the tree up."""
        holder = exp.Paren(this=tree)
        for node in reversed(list(tree.dfs())):  # each after its parts
            if (mended := self._mended(node)) is not None:
                replacement = node.replace(exp.Var(this=mended))
                replacement.meta["text"] = node.name if node.is_string else None
        return self._sql(holder.this)

    def _sql(self, node: Any) -> str:
        return self.generator.generate(node, copy=False)

    def _mended(self, node: Any) -> str | None:
        sql = self._sql
        match node:
            case exp.Identifier():
                node.set("this", spelling.plain_name(node.name))
                node.set("quoted", True)
            case exp.Literal() if node.is_string:
                return spelling.text(node.name)
            case exp.Cast():
                return self._cast(node)
            case exp.Struct():
                fields = (f"'{part.name}', {sql(part.expression)}" for part in node.expressions)
                return f"named_struct({', '.join(fields)})"
            case exp.Tuple():
                return f"struct({', '.join(map(sql, node.expressions))})"
            case exp.IntDiv():
                return f"div({sql(node.this)}, {sql(node.expression)})"
            case exp.BitwiseLeftShift() if node.expression.is_int:  # also of a HUGEINT, which is a decimal here
                return f"({sql(node.this)} * {2 ** int(node.expression.name)})"
            case exp.ConcatWs():
                return f"concat_ws({', '.join(map(sql, node.expressions))})"
            case exp.Concat():  # leaves NULLs out
                return f"concat_ws('', {', '.join(f'string({sql(part)})' for part in node.expressions)})"
            case exp.Lambda() if isinstance(node.parent, exp.ArrayFilter) and len(node.expressions) == 2:
                item, index = map(sql, node.expressions)  # DuckDB counts from 1
                return f"({item}, {index}) -> {sql(node.this).replace(index, f'({index} + 1)')}"
            case exp.Bracket():
                return f"try_element_at({sql(node.this)}, int({sql(node.expressions[0])}))"
            case exp.SortArray():  # NULLs last
                return f"array_sort({sql(node.this)})"
            case exp.Split():
                return f"split({sql(node.this)}, concat(r'\\Q', {sql(node.expression)}))"
            case exp.GenerateSeries():
                start, stop = sql(node.args["start"]), sql(node.args["end"])
                last = f"{stop} - 1" if node.args.get("is_end_exclusive") else stop
                return f"CASE WHEN {start} <= {last} THEN sequence(bigint({start}), bigint({last})) END"
            case exp.Anonymous():
                return _function(node.name.lower(), [sql(part) for part in node.expressions])
        return None

    def _cast(self, node: exp.Cast) -> str:
        type = duckdb.sqltype(node.to.sql("duckdb"))
        value, operand, target = self._sql(node.this), node.this.unnest(), spelling.spark_type(type)
        given = operand.meta.get("text")
        typing = isinstance(operand, exp.Null) or (isinstance(operand, exp.Array) and type.id == "list")
        if typing or (given is not None and target == "STRING"):
            return f"CAST({value} AS {target})"
        if given is not None:
            if not given and type.id == "blob":
                return "X''"
            [(spelt,)] = self.view.fetch(f"SELECT TRY_CAST({quoting.text(given)} AS {type})::VARCHAR")
            if type.id != "blob" and _READ_ALIKE.fullmatch(spelt or ""):
                return f"CAST('{spelt}' AS {target})"
        elif not isinstance(node, exp.TryCast) and target != "STRING":  # the query's own arithmetic
            return f"CAST({value} AS {target})"
        return converted(self.session, value, self.type_of(value), str(type))


def _function(name: str, arguments: list[str]) -> str | None:
    match name, arguments:
        case "to_microseconds", [count]:
            return f"(INTERVAL '0 00:00:00.000001' DAY TO SECOND * ({count}))"
        case "make_timestamptz", [count]:
            return f"timestamp_micros({count})"
        case "printf", _:
            return f"format_string({', '.join(arguments)})"
        case "list_position", [items, item]:
            return f"nullif(array_position({items}, {item}), 0)"
        case "list_reduce", [items, step]:
            return f"reduce(slice({items}, 2, size({items})), try_element_at({items}, 1), {step})"
    return None
