"""Write a few statements to a server's log, and capture it."""

from pathlib import Path

import cdckit

CASES = Path(__file__).parent / "cases" / "binlog"


class Script:
    """A new database named `db`, with a log that starts at its creation."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        server.execute("DROP DATABASE IF EXISTS db")
        server.reset_logs()
        self.connection = server.connect()
        self.run("CREATE DATABASE db", "USE db")

    def run(self, *statements):
        """Return the position after them."""
        for statement in statements:
            self.select(statement)
        return self.server.position()

    def select(self, statement):
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def rotate(self):
        self.server.flush_logs()

    def logs(self):
        return self.server.copy_logs(self.folder / "logs")

    def captured(self, **options):
        store = cdckit.open(self.folder / "store")
        store.capture(self.logs(), **options)
        return store


def rows(result):
    return sorted(result.fetchall(), key=repr)


def column(result, name):
    return result.arrow()[name].to_pylist()
