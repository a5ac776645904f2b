"""Run undo scripts on a real server."""

import subprocess
from collections import Counter

import cdckit


def contents(server, database):
    """Every table's rows, as the bytes that the server prints, so that a zero date is not NULL and 'a' is not 'A'."""
    tables = {}
    with server.connect(init_command="SET time_zone = '+00:00'") as connection, connection.cursor() as cursor:
        cursor.execute(
            "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = %s"
            " ORDER BY table_name, ordinal_position",
            [database],
        )
        for table, column, type in cursor.fetchall():
            value = quoted(column) + " + 0e0" * (type == "float")
            tables.setdefault(table, []).append(f"CAST({value} AS BINARY)")
        for table, values in tables.items():
            cursor.execute(f"SELECT {', '.join(values)} FROM {database}.{quoted(table)}")
            tables[table] = Counter(cursor.fetchall())
    return tables


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


def run_script(server, plan, *options):
    """Through the server's own client, as a user would. Returns what it printed as errors."""
    command = [*server.client_command("mysql"), "--max-allowed-packet=1G", *options]
    return subprocess.run(command, input=plan.sql.encode(), capture_output=True, check=False).stderr.decode()


class Shop:
    """A database of its own, with a log of its own."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        server.execute("DROP DATABASE IF EXISTS shop")
        server.reset_logs()
        server.execute("CREATE DATABASE shop")

    def run(self, *statements):
        """Returns the position of the last transaction."""
        self.server.execute(*statements, database="shop")
        return self.server.position()

    def rows(self, query):
        return self.server.execute(query, database="shop")

    def contents(self):
        return contents(self.server, "shop")

    def store(self, **options):
        store = cdckit.open(self.folder / "shop.cdc")
        store.capture(self.server.copy_logs(self.folder / "binlogs"), **options)
        return store

    def undo(self, *txn, **options):
        plan = self.store().undo(*txn, **options)
        assert run_script(self.server, plan) == "", plan.sql
        return plan
