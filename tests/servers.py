"""Throwaway MySQL and MariaDB servers on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pymysql

from tests.programs import Unavailable, search_path

HOST = "127.0.0.1"
START_SECONDS = 120

# These trade durability for speed and change nothing in the log.
FAST = ["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-doublewrite=0", "--performance-schema=0"]
FLAVOR_OPTIONS = {"8.4": ["--mysqlx=0"], "9": ["--mysqlx=0"], "5.7": [], "mariadb": ["--binlog-format=ROW"]}
GTIDS = {"8.4": ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"], "mariadb": ["--log-slave-updates"]}
MARIADB_TOOLS = {
    "mysqld": "mariadbd",
    "mysql": "mariadb",
    "mysqlbinlog": "mariadb-binlog",
    "mysqldump": "mariadb-dump",
}


class Server:
    """A server with default settings but for utf8mb4 and a row-format binlog, and a root user with no password.

    with Server("--gtid-mode=ON", "--enforce-gtid-consistency=ON") as server:
        server.execute("CREATE DATABASE shop")
        server.copy_logs(folder)
    """

    def __init__(self, *options: str, flavor: str = "8.4", env: Mapping[str, str] | None = None) -> None:
        """`flavor` is "8.4", "9", "5.7" or "mariadb". `env` adds to the server's environment."""
        self.flavor = flavor
        self.options = options
        self.host = HOST
        self.port = _free_port()
        self._env = {**os.environ, **(env or {})}
        self._search_path = search_path(flavor)
        self._process: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix="cdckit-server-"))
        self.log_folder = self.folder / "binlogs"
        self.log_folder.mkdir()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start, or start again on the same data and port."""
        if not (self.folder / "data").exists():
            self._initialize()
        command = [
            self.tool("mysqld"),
            *self._base_options(),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.folder / 'socket'}",
            f"--log-bin={self.log_folder / 'binlog'}",
            "--server-id=1",
            "--character-set-server=utf8mb4",
            *FAST,
            *FLAVOR_OPTIONS[self.flavor],
            *self.options,
        ]
        with (self.folder / "output").open("wb") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output, env=self._env)
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self.connect().close()
            except pymysql.OperationalError:
                time.sleep(0.05)
            else:
                return
        self.kill()
        raise RuntimeError(f"the server did not start:\n{(self.folder / 'output').read_text(errors='replace')}")

    def stop(self) -> None:
        """Shut down cleanly, which ends the log with a Stop event. The data stays."""
        if self._process:
            self._process.terminate()
            self._process.wait()

    def kill(self) -> None:
        """Crash, which leaves the log marked as open. The data stays."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """End the server and delete its data and logs."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def connect(self, **options: Any) -> pymysql.Connection:
        """A new connection, in autocommit mode unless `options` say otherwise."""
        defaults = {"user": "root", "charset": "utf8mb4", "autocommit": True}
        return pymysql.connect(host=HOST, port=self.port, **{**defaults, **options})

    def execute(self, *statements: str, **options: Any) -> list[tuple[Any, ...]]:
        """Run statements on one new connection and return the rows of the last."""
        with self.connect(**options) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def url(self, database: str = "") -> str:
        return f"{'mariadb' if self.flavor == 'mariadb' else 'mysql'}://root@{HOST}:{self.port}/{database}"

    def replicate(self, source: "Server") -> None:
        """Become a replica, by GTID."""
        if self.flavor == "mariadb":
            change = "MASTER TO MASTER_HOST='{}', MASTER_PORT={}, MASTER_USER='root', MASTER_USE_GTID=current_pos"
        else:
            change = (
                "REPLICATION SOURCE TO SOURCE_HOST='{}', SOURCE_PORT={}, SOURCE_USER='root', SOURCE_AUTO_POSITION=1"
            )
        self.execute(f"CHANGE {change.format(HOST, source.port)}", "START REPLICA")

    def wait_for(self, source: "Server") -> None:
        """Until this replica has applied all that its source has."""
        mariadb = self.flavor == "mariadb"
        [(gtids,)] = source.execute(f"SELECT @@global.{'gtid_binlog_pos' if mariadb else 'gtid_executed'}")
        function = "MASTER_GTID_WAIT" if mariadb else "WAIT_FOR_EXECUTED_GTID_SET"
        if self.execute(f"SELECT {function}('{gtids}', {START_SECONDS})") != [(0,)]:
            raise RuntimeError(f"the replica did not catch up: {self.execute('SHOW REPLICA STATUS')}")

    def purge_logs(self) -> None:
        """Close the current log file, and delete all closed ones."""
        self.flush_logs()
        while len(files := self.execute("SHOW BINARY LOGS")) > 1:  # a reader, or a checkpoint, may hold one a while
            self.execute(f"PURGE BINARY LOGS TO '{files[-1][0]}'")
            time.sleep(0.02)

    def tool(self, name: str) -> Path:
        """The path of one of this server's programs, by its MySQL name: "mysqlbinlog", "mysqldump", ..."""
        if self.flavor == "mariadb":
            name = MARIADB_TOOLS.get(name, name)
        if not (found := shutil.which(name, path=self._search_path)):
            raise Unavailable(f"{name} is not installed")
        return Path(found)

    def client_command(self, name: str) -> list[str]:
        """The start of a command line that points a client program at this server."""
        return [str(self.tool(name)), "--no-defaults", f"--host={HOST}", f"--port={self.port}", "--user=root"]

    def binlogs(self) -> list[Path]:
        """The log files, oldest first. The last is still being written while the server runs."""
        return sorted(self.log_folder.glob("binlog.[0-9]*[0-9]"), key=lambda path: int(path.suffix[1:]))

    def position(self) -> str:
        """The end of the log, as `file:offset`."""
        name, size, *_ = self.execute("SHOW BINARY LOGS")[-1]
        return f"{name}:{size}"

    def flush_logs(self) -> None:
        """Close the current log file and open the next."""
        self.execute("FLUSH BINARY LOGS")

    def reset_logs(self) -> None:
        """Delete every log file and start again at binlog.000001."""
        self.execute("RESET MASTER" if self.flavor in ("5.7", "mariadb") else "RESET BINARY LOGS AND GTIDS")

    def copy_logs(self, folder: Path) -> list[Path]:
        """Close the current log file, and copy all closed ones into `folder`."""
        self.flush_logs()
        folder.mkdir(parents=True, exist_ok=True)
        return [Path(shutil.copyfile(path, folder / path.name)) for path in self.binlogs()[:-1]]

    def _base_options(self) -> list[str]:
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        # A starting server deletes every temporary table that it finds, so servers must not share a tmpdir.
        return ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}", *as_root]

    def _initialize(self) -> None:
        if self.flavor == "mariadb":
            program, options = "mariadb-install-db", ["--auth-root-authentication-method=normal", "--skip-test-db"]
        else:
            program, options = "mysqld", ["--initialize-insecure"]
        command = [self.tool(program), *self._base_options(), *options]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"the server's data folder could not be made:\n{result.stdout}{result.stderr}")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]
