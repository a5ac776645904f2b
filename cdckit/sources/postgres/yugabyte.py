"""Where YugabyteDB differs. It has no log position to ask for and no temporary slots.

The slot's LSNs are hybrid times instead, so the clock gives a position, and any position can be read as a snapshot.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from cdckit.sources.live.address import Address
from cdckit.sources.postgres.connections import Check, Connection, connect, reporting_failures, run_patiently
from cdckit.sources.postgres.server import NOW, Moment, Reader, Server

LOGICAL_BITS = 12  # of a hybrid time, below its microseconds
QUIET_SECONDS = 5.0

_PROMPT_RELEASE = 2026
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"


class Yugabyte(Server):
    yugabyte = True
    plugin = "yboutput"
    dialect = "yugabyte"
    slot_health = "false, NULL"
    encrypted = True  # leaves all reading to libpq, without asking the server

    @property
    def joins_late(self) -> bool:
        release = re.search(r"-YB-(\d+)\.", self.connection.info.parameter_status("server_version") or "")
        return not release or int(release[1]) < _PROMPT_RELEASE

    @cached_property
    def identity(self) -> str:
        """Nothing names the cluster, but each database gets an oid that is unique in it."""
        [(oid,)] = self.ask("SELECT oid FROM pg_database WHERE datname = current_database()")
        return f"YugabyteDB {oid}/{self.connection.info.dbname}"

    def now(self) -> Moment:
        [(ts,)] = self.ask(f"SELECT {NOW}")
        return Moment(ts << LOGICAL_BITS, ts)

    def locked(self) -> set[int]:
        return set()

    def drained(self, streaming: Connection, waited: float, quiet: float) -> int | None:
        """Its keepalives promise nothing, so only silence tells."""
        return 0 if quiet >= QUIET_SECONDS else None

    @contextmanager
    def reading(self, check: Check, slot: str | None = None, position: int = 0) -> Iterator[Reader]:
        """With no slot to create, read at the position."""
        if slot:
            with closing(connect(self.address, replication=True)) as creating, reporting_failures(self.address):
                self.ask(_BEGIN, on=creating)
                command = f"CREATE_REPLICATION_SLOT {slot} LOGICAL {self.plugin} USE_SNAPSHOT HYBRID_TIME"
                run_patiently(creating, command, check)
                self.ask("COMMIT", on=creating)
            [(position,)] = self.ask("SELECT yb_restart_commit_ht FROM pg_replication_slots WHERE slot_name = %s", slot)
        with closing(connect(self.address)) as connection:
            self.ask(_BEGIN, on=connection)
            self.ask(f"SET LOCAL yb_read_time TO '{int(position)} ht'", on=connection)
            yield Reader(connection, Moment(position, position >> LOGICAL_BITS))


@contextmanager
def server_at(address: Address) -> Iterator[Server]:
    with closing(connect(address)) as connection:
        is_yugabyte = "-YB-" in (connection.info.parameter_status("server_version") or "")
        yield (Yugabyte if is_yugabyte or address.scheme == "yugabytedb" else Server)(address, connection)
