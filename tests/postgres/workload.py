"""Seeded random writes and DDL."""

import random
from dataclasses import dataclass, field

LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"
VALUES = {
    "int": "(random() * 1000)::int",
    "bigint": "(random() * 1e12)::bigint",
    "float8": "random()",
    "numeric(12,3)": "random() * 1000",
    "text": f"CASE WHEN random() < 0.1 THEN {LARGE} ELSE md5(random()::text) || E'\\t\\\\' END",
    "timestamptz": "clock_timestamp()",
    "boolean": "random() < 0.5",
    "int[]": "ARRAY[(random() * 9)::int, NULL]",
    "jsonb": "jsonb_build_object('r', random())",
}
CONSTANTS = {"int": "7", "text": "'it''s'", "timestamptz": "now()", "int[]": "'{1,NULL}'", "numeric(12,3)": "1.5"}
REWRITES = ("add_key", "drop_key", "add_key_column", "add_random", "retype")
OTHER_DDL = ("add_constant", "drop_column", "rename_column", "vacuum", "truncate", "toggle_identity")


@dataclass
class Shape:
    name: str
    key: str | None = "id"
    full: bool = False
    columns: dict = field(default_factory=lambda: {"a": "int", "b": "text"})  # without the ids


class Workload:
    """Each step is one transaction. `unknown` has the tables whose rows only a new snapshot can give."""

    def __init__(self, db, seed, tables=3):
        self.db, self.chance, self.serial = db, random.Random(seed), 0
        self.shapes = [Shape(f"t{number}", full=number % 2 == 1) for number in range(tables)]
        self.unknown, self.done = set(), set()
        db.run(f"SELECT setseed({seed % 1000 / 1000})", "CREATE SEQUENCE ids")
        for shape in self.shapes:
            db.run(f"CREATE TABLE {shape.name} (id bigint DEFAULT nextval('ids') PRIMARY KEY, a int, b text)")
            db.run(self._identity(shape), self._insert(shape), self._insert(shape))

    def step(self, ddl=None):
        shape, statements = self.chance.choice(self.shapes), self._writes()
        if ddl == "vacuum":
            statements = [f"VACUUM FULL {shape.name}"]
        elif ddl:
            statements += [*getattr(self, f"_{ddl}")(shape), *self._writes()]
        self.done.add(ddl)
        self.db.run("; ".join(statements or ["SELECT"]))

    def roll_back(self):
        statements = [*self._writes(), f"ALTER TABLE {self.shapes[0].name} ADD undone float8 DEFAULT random()"]
        self.db.run("; ".join(["BEGIN", *statements, "ROLLBACK"]))

    def _writes(self):
        writes = (self._insert, self._insert, self._update, self._update, self._delete, self._move)
        return [self.chance.choice(writes)(self.chance.choice(self.shapes)) for _ in range(self.chance.randrange(4))]

    def _value(self, type):
        return "NULL" if self.chance.random() < 0.1 else VALUES[type]

    def _insert(self, shape):
        values = ", ".join(f"({self._value(type)})::{type}" for type in shape.columns.values())
        count = self.chance.randrange(1, 6)
        return f"INSERT INTO {shape.name} ({', '.join(shape.columns)}) SELECT {values} FROM generate_series(1, {count})"

    def _update(self, shape):
        name, type = self.chance.choice(list(shape.columns.items()))
        return f"UPDATE {shape.name} SET {name} = {self._value(type)} WHERE random() < 0.3"

    def _delete(self, shape):
        return f"DELETE FROM {shape.name} WHERE random() < 0.15"

    def _move(self, shape):
        return f"UPDATE {shape.name} SET {shape.key or 'id'} = DEFAULT WHERE random() < 0.2"

    def _identity(self, shape):
        return f"ALTER TABLE {shape.name} REPLICA IDENTITY {'FULL' if shape.full else 'DEFAULT'}"

    def _name(self):
        self.serial += 1
        return f"c{self.serial}"

    def _drop_key(self, shape):
        """Either way the table is left with an identity, but one way takes it out of the publication meanwhile."""
        if not shape.key:
            return [*self._add_key(shape), *self._drop_key(shape)]
        was_full, shape.key, shape.full = shape.full, None, True
        statements = [self._identity(shape), f"ALTER TABLE {shape.name} DROP CONSTRAINT {shape.name}_pkey"]
        if not was_full and self.chance.random() < 0.5:
            self.unknown.add(shape.name)
            return [statements[1], self._update(shape), statements[0]]
        return statements

    def _add_key(self, shape):
        statements, shape.key = self._drop_key(shape) if shape.key else [], "id"
        return [*statements, f"ALTER TABLE {shape.name} ADD PRIMARY KEY (id)"]

    def _add_key_column(self, shape):
        statements, shape.key = self._drop_key(shape) if shape.key else [], self._name()
        self.unknown.add(shape.name)
        return [*statements, f"ALTER TABLE {shape.name} ADD {shape.key} uuid DEFAULT gen_random_uuid() PRIMARY KEY"]

    def _add_random(self, shape):
        shape.columns[name := self._name()] = "float8"
        self.unknown.add(shape.name)
        return [f"ALTER TABLE {shape.name} ADD {name} float8 DEFAULT (random())"]

    def _retype(self, shape):
        name, type = self.chance.choice(list(shape.columns)), self.chance.choice(list(VALUES))
        shape.columns[name] = type
        self.unknown.add(shape.name)
        using = "md5(random()::text)" if type == "text" else VALUES[type]
        return [f"ALTER TABLE {shape.name} ALTER {name} DROP DEFAULT, ALTER {name} TYPE {type} USING {using}"]

    def _add_constant(self, shape):
        name, type = self._name(), self.chance.choice(list(VALUES))
        shape.columns[name] = type
        return [
            f"ALTER TABLE {shape.name} ADD {name} {type}" + (f" DEFAULT {CONSTANTS[type]}" if type in CONSTANTS else "")
        ]

    def _drop_column(self, shape):
        statements = [] if len(shape.columns) > 1 else self._add_constant(shape)
        del shape.columns[name := self.chance.choice(list(shape.columns))]
        return [*statements, f"ALTER TABLE {shape.name} DROP {name}"]

    def _rename_column(self, shape):
        old, new = self.chance.choice(list(shape.columns)), self._name()
        shape.columns[new] = shape.columns.pop(old)
        return [f"ALTER TABLE {shape.name} RENAME {old} TO {new}"]

    def _truncate(self, shape):
        self.unknown.discard(shape.name)
        return [f"TRUNCATE {shape.name}", self._insert(shape)]

    def _toggle_identity(self, shape):
        shape.full = not (shape.full and shape.key)
        return [self._identity(shape)]
