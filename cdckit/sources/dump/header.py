"""Recognise a dump, and read what it says before its first table."""

import re
from typing import NamedTuple

from cdckit.model.errors import BadInput
from cdckit.sources.dump.lines import Lines
from cdckit.sources.files import InputFile
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.mysql.schema_file import USUAL_SERVER, session_of

POSITION = re.compile(
    rb"(?:-- )?CHANGE (?:MASTER|REPLICATION SOURCE) (?P<connection>'.*?' )?TO (?P<host>.*?)"
    rb"(?:MASTER|SOURCE)_LOG_FILE='(?P<name>.+)\.(?P<number>\d+)', *(?:MASTER|SOURCE)_LOG_POS=(?P<offset>\d+)"
)

_SIGN = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:-- (?:MySQL|MariaDB) dump |<mysqldump |/\*M?!999999\\- |/\*!40014 SET @OLD_FOREIGN_KEY_"
    rb"|(?:-- )?CHANGE (?:MASTER|REPLICATION SOURCE) TO )",
    re.MULTILINE,
)
_BODY = re.compile(rb"CREATE TABLE |INSERT |REPLACE ")
_OF_A_REPLICA = re.compile(rb"-- .*(?:this (?:slave|replica)\)|SHOW (?:SLAVE|REPLICA) STATUS)")
_MARIADB = re.compile(rb"^/\*(?:M!|!999999)", re.MULTILINE)
_SOME_MARIADB = Session(mariadb=True, version=119999)
_BLOCK = 1 << 16


class DumpPosition(NamedTuple):
    log_name: str  # without the number
    number: int
    offset: int
    mariadb: bool


def is_dump(file: InputFile) -> bool:
    # A binlog may quote a dump's lines, but only a binlog has zero bytes.
    return b"\0" not in file.head and bool(_SIGN.search(file.head))


def read_position(file: InputFile) -> DumpPosition:
    """Where in the server's binlog the dump was taken."""
    mariadb = read_session(file).mariadb
    lines = Lines(file, _BLOCK, lambda _: None)
    of_a_replica = False
    while lines.has_more() and not lines.match(_BODY):
        line = lines.take()
        if not (found := POSITION.match(line)):
            of_a_replica |= bool(_OF_A_REPLICA.match(line))
        elif of_a_replica or found["host"] or found["connection"]:
            raise BadInput(
                "the dump's position is in the log of the server that this one replicates (`--dump-replica` or "
                "`--dump-slave`). Dump the server whose binlog you capture, with `--source-data=2` or "
                "`--master-data=2` in place of that flag.",
                file.path,
            )
        else:
            name = found["name"].decode(errors="replace")
            return DumpPosition(name, int(found["number"]), int(found["offset"]), mariadb)
    raise BadInput(
        "the dump has no binlog position, so its rows cannot be placed in the log. Dump again with "
        "`--single-transaction --source-data=2` (`--master-data=2` on MariaDB, and on MySQL before 8.0.26). "
        "This file can still serve as `schema`.",
        file.path,
    )


def read_session(file: InputFile) -> Session:
    """The server and database that the dump names. Raises for the forms of dump that hold no INSERT statements."""
    xml = re.search(rb"^<mysqldump ", file.head, re.MULTILINE)
    if xml or b"@OLD_SQL_MODE=@@SQL_MODE, SQL_MODE=''" in file.head:
        flag = "--xml" if xml else "--tab"
        raise BadInput(f"this is the output of `{flag}`, and only SQL is read. Dump again without it.", file.path)
    server = _SOME_MARIADB if _MARIADB.search(file.head) else USUAL_SERVER
    return session_of(file.head.decode(errors="replace"), server)
