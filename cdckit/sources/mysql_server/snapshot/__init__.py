"""Read a server's tables, each exactly as it was at a known binlog position, without getting in its writers' way."""

from cdckit.sources.live.comparing import Interrupted
from cdckit.sources.mysql_server.snapshot.dictionary import list_tables
from cdckit.sources.mysql_server.snapshot.tables import SnapshotTable, read_tables

__all__ = ["Interrupted", "SnapshotTable", "list_tables", "read_tables"]
