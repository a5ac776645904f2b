"""A throwaway PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.live.killing import eventually
from tests.programs import install
from tests.servers import HOST, _free_port

USER = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
SHARED_CACHE = Path("/var/cache/cdckit-dev") if USER else None  # root's own is closed to that user
SETTINGS = {"wal_level": "logical", "fsync": "off", "max_replication_slots": 40, "max_wal_senders": 20}


def programs(version="18"):
    if SHARED_CACHE:
        SHARED_CACHE.mkdir(exist_ok=True)
    return install(f"postgresql-{version}", [f"postgresql {version}.*"], SHARED_CACHE) / "bin"


class Postgres:
    def __init__(self, version="18", folder=None, port=None, **settings):
        """A given folder is kept, with its data."""
        self.programs, self.port, self._kept = programs(version), port or _free_port(), folder is not None
        self.folder = folder or Path(tempfile.mkdtemp(prefix="cdckit-postgres-"))
        self.settings = {**SETTINGS, "listen_addresses": HOST, "unix_socket_directories": self.folder, **settings}
        self.runs = 0
        if USER:
            shutil.chown(self.folder, USER)

    def __enter__(self):
        if not (self.folder / "data").exists():
            self._control("init", "-o", "--no-sync -A trust -U postgres -E UTF8 --locale=C")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("fast" if self._kept else "immediate")
        if not self._kept:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _control(self, *arguments):
        command = [self.programs / "pg_ctl", "-s", "-t", "180", "-D", "data", "-l", "log", *arguments]
        subprocess.run(command, user=USER, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._control("start", "-o", " ".join(f"-c {k}={v}" for k, v in {**self.settings, "port": self.port}.items()))

    def stop(self, mode="fast"):
        """ "immediate" is a crash."""
        self._control("stop", "-m", mode)
        self.runs += 1

    def require_tls(self, user):
        """Of one user, with a password. Return the certificate's path."""
        data = self.folder / "data"
        request = f"req -x509 -nodes -newkey rsa:2048 -subj /CN={HOST} -keyout server.key -out server.crt"
        subprocess.run(
            [self.programs / "openssl", *request.split()], user=USER, cwd=data, check=True, capture_output=True
        )
        rules = [f"hostssl all {user} all scram-sha-256", "host all postgres all trust"]
        (data / "pg_hba.conf").write_text("\n".join(rules))
        self.settings["ssl"] = "on"
        self.stop()
        self.start()
        return data / "server.crt"

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@{HOST}:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex[:8]}"
        Database(self, "postgres").run(f"CREATE DATABASE {name}")
        return Database(self, name)


class Database:
    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.url(name)
        self._connection, self._run = None, 0

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None, options="-c TimeZone=UTC")

    def cursor(self):
        if not self._connection or self._connection.closed or self._run != self.server.runs:
            self._connection, self._run = self.connect(), self.server.runs
        return self._connection.cursor()

    def run(self, *statements):
        """Return the rows of the last."""
        for statement in statements:
            cursor = self.cursor().execute(statement)
        return cursor.fetchall() if cursor.description else None

    def lsn(self):
        return self.run("SELECT pg_current_wal_insert_lsn()::text")[0][0]

    def slots(self):
        return self.run("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")

    def drop(self):
        """Its slots go with it."""
        if self._connection:
            self._connection.close()
        other = Database(self.server, "postgres")
        ending = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{self.name}'"
        eventually(lambda: not other.run(ending))
        other.run(f"DROP DATABASE {self.name} WITH (FORCE)")
