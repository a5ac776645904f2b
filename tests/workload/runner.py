"""Run one random workload, noting the log position and every table's rows after each transaction."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from random import Random

import pymysql

from tests.workload import ddl, dml, schema, truth
from tests.workload.column_types import TIME_ZONE

DATABASE = "workload"
STEPS = 20

IMAGES = {"SESSION binlog_row_image": ["FULL", "FULL", "MINIMAL", "NOBLOB"]}
MYSQL_SETTINGS = {
    **IMAGES,
    "SESSION binlog_row_value_options": ["''", "PARTIAL_JSON", "PARTIAL_JSON"],
    "SESSION binlog_transaction_compression": ["OFF", "OFF", "ON"],
    "GLOBAL binlog_row_metadata": ["MINIMAL", "FULL"],
}
MARIADB_SETTINGS = {
    **IMAGES,
    "GLOBAL log_bin_compress": ["OFF", "OFF", "ON"],
    "GLOBAL binlog_row_metadata": ["NO_LOG", "MINIMAL", "FULL"],
}
SETTINGS = {"8.4": MYSQL_SETTINGS, "9": MYSQL_SETTINGS, "5.7": IMAGES, "mariadb": MARIADB_SETTINGS}

# Refusals that depend on the data or the table. Any other error is a bug in the generator.
REFUSALS = {
    1032: "a cascade has already deleted the row",
    1062: "duplicate key",
    1178: "geometry cannot be partitioned",
    1264: "out of range for the new type",
    1441: "rounds past the last date",
    1451: "the row has children",
    1452: "the row has no parent",
    1761: "the cascade makes a duplicate key",
}


@dataclass(frozen=True)
class Observation:
    position: str
    table: str
    family: str
    state: truth.State
    in_doubt: bool
    statements: int  # how many had run by then


class Workload:
    """`features` may hold "ddl", "foreign_keys" and "reversible": full images, and no column that a dump
    rounds or leaves out. The server's earlier logs are deleted."""

    def __init__(self, server, seed, features=()):
        self.server = server
        self.flavor = server.flavor
        self.features = features
        self.rng = Random(f"{server.flavor} {sorted(features)} {seed}")
        self.tables = []
        self.omits_virtual_columns = False
        self.observations = []
        self.statements = []  # (families touched, text)

    def run(self):
        self.server.execute(f"DROP DATABASE IF EXISTS {DATABASE}")
        self.server.reset_logs()
        self.server.execute(f"CREATE DATABASE {DATABASE}")
        with ExitStack() as cleanup:
            for name in SETTINGS[self.flavor]:
                if name.startswith("GLOBAL"):  # other tests share the server
                    cleanup.callback(self.server.execute, f"SET {name} = DEFAULT")
            self.writer, self.xa_writer, self.reader = (
                cleanup.enter_context(self.connect(zone)).cursor() for zone in (TIME_ZONE, TIME_ZONE, "+00:00")
            )
            self.create_tables()
            steps = {self.transaction: 12, self.autocommit: 3, self.xa: 2, self.rotate: 2}
            if "ddl" in self.features:
                steps[self.change_schema] = 16
            for step in self.rng.choices(list(steps), list(steps.values()), k=STEPS):
                step(self.tables)

    def script(self, observation=None):
        """The statements that led to an observation, without those of unrelated tables; or else all of them."""
        if observation is None:
            return "\n".join(text for _, text in self.statements)
        earlier = self.statements[: observation.statements]
        return "\n".join(text for families, text in earlier if not families or observation.family in families)

    def connect(self, zone):
        # This sql_mode allows zero dates.
        setup = f"SET time_zone = '{zone}', sql_mode = 'STRICT_ALL_TABLES'"
        return self.server.connect(database=DATABASE, init_command=setup)

    def execute(self, cursor, statement, *tables):
        """Whether the server accepted the statement."""
        label = "/* second connection */ " if cursor is self.xa_writer else ""
        families = {table.family for table in tables}
        try:
            cursor.execute(statement)
        except pymysql.DatabaseError as error:
            if error.args[0] not in REFUSALS:
                error.add_note(statement)
                raise
            self.statements.append((families, f"-- refused ({REFUSALS[error.args[0]]}): {statement}"))
            return False
        self.statements.append((families, f"{label}{statement};"))
        return True

    def observe(self):
        position = self.server.position()
        if self.observations and self.observations[-1].position == position:
            return
        self.statements.append((set(), f"-- at {position}"))
        for table in self.tables:
            state = truth.select(self.reader, table.name)
            name = f"{DATABASE}.{table.name}"
            in_doubt = table.in_doubt or (self.omits_virtual_columns and table.has_virtual_column)
            self.observations.append(Observation(position, name, table.family, state, in_doubt, len(self.statements)))

    def create_tables(self):
        self.tables = schema.random_tables(self.rng, self.flavor, 3)
        if "foreign_keys" in self.features:
            self.tables = self.tables[:1] + schema.related_tables(self.rng, self.flavor)
        for table in self.tables:
            if "reversible" in self.features:
                table.columns[:] = [c for c in table.columns if not c.generated and c.type.name != "FLOAT"]
            self.execute(self.writer, table.create(), table)
        for table in self.tables:
            count = 20 if table.has_foreign_keys else 5
            self.execute(self.writer, dml.insert(self.rng, self.flavor, table, count), table)
        if "reversible" in self.features:
            self.rotate(self.tables)
        self.observe()

    def draw_settings(self, cursor):
        settings = dict(SETTINGS[self.flavor])
        if "reversible" in self.features:
            settings["SESSION binlog_row_image"] = ["FULL"]
        if "foreign_keys" in self.features:
            settings["SESSION foreign_key_checks"] = ["ON"] * 9 + ["OFF"]
        chosen = [f"{name} = {self.rng.choice(choices)}" for name, choices in settings.items()]
        # Unlike MySQL, MariaDB leaves virtual columns out of MINIMAL images, so its log never shows their values.
        self.omits_virtual_columns |= self.flavor == "mariadb" and "SESSION binlog_row_image = MINIMAL" in chosen
        self.execute(cursor, f"SET {', '.join(chosen)}")

    def write(self, cursor, tables, most):
        for _ in range(self.rng.randint(1, most)):
            first, second = self.rng.choices(tables, k=2)
            if first.family != second.family and self.rng.random() < 0.1:
                self.execute(cursor, dml.update_two_tables(self.rng, first, second), first, second)
            else:
                self.execute(cursor, dml.random_statement(self.rng, self.flavor, first), first)

    def autocommit(self, tables):
        self.draw_settings(self.writer)
        self.write(self.writer, tables, 1)
        self.observe()

    def transaction(self, tables):
        self.draw_settings(self.writer)
        self.execute(self.writer, "BEGIN")
        self.write(self.writer, tables, 5)
        while self.rng.random() < 0.3:
            self.execute(self.writer, "SAVEPOINT mark")
            self.write(self.writer, tables, 2)
            self.execute(self.writer, self.rng.choice(["ROLLBACK TO MARK", "RELEASE SAVEPOINT mark"]))
            self.write(self.writer, tables, 2)
        self.execute(self.writer, "ROLLBACK" if self.rng.random() < 0.1 else "COMMIT")
        self.observe()

    def xa(self, tables):
        # A prepared transaction keeps its locks, so the commits in between go to other tables.
        family = self.rng.choice(tables).family
        xid = self.rng.choice(["'x'", "'y', 'branch', 7"])
        self.draw_settings(self.xa_writer)
        self.execute(self.xa_writer, f"XA START {xid}")
        self.write(self.xa_writer, [table for table in tables if table.family == family], 4)
        self.execute(self.xa_writer, f"XA END {xid}")
        ending = self.rng.choice(["COMMIT {}", "COMMIT {}", "ROLLBACK {}", "COMMIT {} ONE PHASE"])
        if "ONE PHASE" not in ending:
            self.execute(self.xa_writer, f"XA PREPARE {xid}")
            self.observe()
            for step in self.rng.choices([self.transaction, self.rotate], [2, 1], k=self.rng.randint(0, 2)):
                step([table for table in tables if table.family != family])
        self.execute(self.xa_writer, f"XA {ending.format(xid)}")
        self.observe()

    def rotate(self, tables):
        self.execute(self.writer, "FLUSH BINARY LOGS")

    def change_schema(self, tables):
        self.draw_settings(self.writer)
        table = self.rng.choice(tables)
        accepted = deepcopy(tables)
        for statement in ddl.random_change(self.rng, self.flavor, tables, table):
            if not self.execute(self.writer, statement, table):
                self.tables = accepted
                break
            accepted = deepcopy(tables)
            self.observe()
        self.transaction([other for other in self.tables if other.family == table.family] or self.tables)
