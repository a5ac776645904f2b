"""What the user says about an input, beyond where it is."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from cdckit.model.errors import BadInput
from cdckit.model.points import Point, parse_point
from cdckit.model.selection import Selection
from cdckit.sources.files import InputFile, Location, files_at
from cdckit.store.urls import is_url, shown


@dataclass(frozen=True)
class SchemaText:
    text: str
    origin: str  # for messages
    at: str | None

    @classmethod
    def load(cls, schema: Location, point: Point | None) -> "SchemaText":
        """`schema` is a file, or the statements themselves."""
        at = None if point is None else str(point)
        if at:
            parse_point(at)  # refuse a misspelt point before any work is done
        if isinstance(schema, str) and "(" in schema and "create" in schema.lower().split():
            return cls(schema, "schema", at)
        file = files_at(str(schema))[0] if is_url(schema) else InputFile(Path(schema).expanduser(), named=True)
        if not (file.named and (is_url(schema) or Path(file.path).is_file())):
            raise BadInput("no such file. Give a file of CREATE TABLE statements as the schema.", shown(schema))
        with file.open() as (stream, _):
            return cls(io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape").read(), shown(schema), at)


@dataclass(frozen=True)
class Options:
    name: str | None = None
    schema: SchemaText | None = None
    selection: Selection = field(default_factory=Selection)
    key: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by table name; "*" stands for any
    table: str | None = None  # for input that names none
    format: str | None = None
    since: Point | None = None  # where a first capture from a server starts: "earliest" or a point
