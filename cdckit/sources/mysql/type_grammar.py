"""Reads a column's type, in any of its many spellings."""

from cdckit.sources.mysql.clauses import Column
from cdckit.sources.mysql.definitions import BINARIES, INTEGER_BYTES, TEXTS, DataType
from cdckit.sources.mysql.expressions import read_string
from cdckit.sources.mysql.tokens import Tokens

_REAL_AS_FLOAT = 1
_ORACLE = 1 << 9
_MAXDB = 1 << 12
_FLOAT_BITS = 24

_PLAIN = "bit year date time datetime timestamp json enum set vector uuid inet4 inet6 float double decimal"
_SPELLINGS = {
    "tinyint": "INT1, BOOL, BOOLEAN",
    "smallint": "INT2",
    "mediumint": "INT3, MIDDLEINT",
    "int": "INT4, INTEGER",
    "bigint": "INT8, SERIAL",
    "decimal": "DEC, NUMERIC, FIXED, NUMBER",
    "float": "FLOAT4",
    "double": "FLOAT8, REAL, DOUBLE PRECISION",
    "year": "SQL_TSI_YEAR",
    "char": "CHARACTER, NCHAR",
    "varchar": "VARCHARACTER, CHAR VARYING, CHARACTER VARYING, NVARCHAR, NCHAR VARCHAR, NCHAR VARCHARACTER, "
    "NCHAR VARYING, VARCHAR2",
    "varbinary": "RAW",
    "mediumtext": "LONG, LONG VARCHAR, LONG VARCHARACTER, LONG CHAR VARYING, LONG CHARACTER VARYING",
    "mediumblob": "LONG VARBINARY",
    "longtext": "CLOB",
    "geometry": "GEOMETRY, POINT, LINESTRING, POLYGON, MULTIPOINT, MULTILINESTRING, MULTIPOLYGON, "
    "GEOMETRYCOLLECTION, GEOMCOLLECTION",
}
_NAMES = {name.upper(): name for name in (*INTEGER_BYTES, *TEXTS, *BINARIES, *_PLAIN.split())} | {
    spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split(", ")
}
_USUAL_LENGTHS = {"decimal": 10, "bit": 1, "char": 1, "binary": 1, "vector": 2048}


def read_type(tokens: Tokens, column_name: str) -> Column:
    """Start a declaration from the type's name and what is in parentheses after it."""
    mode = tokens.session.sql_mode
    if tokens.peek(1).key == ".":  # MariaDB's way to ask for the type of another SQL mode
        mode &= ~(_ORACLE | _MAXDB)
        mode |= {"oracle_schema": _ORACLE, "maxdb_schema": _MAXDB}.get(tokens.name().lower(), 0)
        tokens.take()
    national = tokens.accept("NATIONAL") or tokens.key in ("NCHAR", "NVARCHAR")
    spelling = _read_spelling(tokens)
    name = _NAMES[spelling]
    charset = "utf8mb3" if national else None
    if name in ("enum", "set"):
        return Column(column_name, DataType(name), tuple(tokens.enclosed(lambda: read_string(tokens))))
    if name == "json" and tokens.session.mariadb:
        return Column(column_name, DataType("longtext", charset="utf8mb4", collation="utf8mb4_bin"))
    sizes = tokens.enclosed(tokens.integer) if tokens.key == "(" else []
    name = _in_mode(spelling, bool(sizes), mode if tokens.session.mariadb else mode & ~_ORACLE) or name
    if name == "float" and len(sizes) == 1:
        name = "double" if sizes.pop() > _FLOAT_BITS else "float"
    if name in INTEGER_BYTES or name == "year" or (name == "decimal" and not any(sizes)):
        sizes = []
    length, scale, *_ = *(sizes or [_USUAL_LENGTHS.get(name, 0)]), 0
    return Column(column_name, DataType(name, length, scale, unsigned=spelling == "SERIAL", charset=charset))


def _read_spelling(tokens: Tokens) -> str:
    if tokens.key not in _NAMES:
        raise tokens.error("a column type")
    spelling = tokens.take().key
    for count in (2, 1):
        longer = " ".join((spelling, *(tokens.peek(ahead).key for ahead in range(count))))
        if longer in _NAMES:
            tokens.position += count
            return longer
    return spelling


def _in_mode(spelling: str, sized: bool, mode: int) -> str | None:
    """The type that a word means only under this SQL mode."""
    if spelling == "REAL" and mode & _REAL_AS_FLOAT:
        return "float"
    if (spelling == "DATE" and mode & _ORACLE) or (spelling == "TIMESTAMP" and mode & _MAXDB):
        return "datetime"
    if mode & _ORACLE and not sized:
        return {"NUMBER": "double", "BLOB": "longblob"}.get(spelling)
    return None
