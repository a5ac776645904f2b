"""Recognise a binlog file, and tell which server's it is and where it belongs in the sequence."""

import hashlib
import re
import struct
from dataclasses import dataclass

from cdckit.model.errors import BadInput
from cdckit.model.points import OFFSET_BITS
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import HEADER, Damage, Format
from cdckit.sources.dump.reader import is_dump, read_position
from cdckit.sources.files import InputFile, Location

MAGIC = b"\xfebin"
ENCRYPTED = (
    "the log is encrypted. Fetch a plain copy from the server with "
    "`mysqlbinlog --read-from-remote-server --raw`, and capture that."
)

_ENCRYPTED_MAGIC = b"\xfdbin"
_NUMBERED = re.compile(r"(.+?)\.(\d{6,})(?!\d)")
_NEXT_NAME = re.compile(rb"\x04\0{7}([^\0/]+?)\.(\d{6,})")
_TEXT_OUTPUT = re.compile(rb"PSEUDO_SLAVE_MODE|pseudo_replica_mode|end_log_pos|^# at \d+", re.IGNORECASE | re.MULTILINE)
_LAST_NUMBER = 2 ** (63 - OFFSET_BITS) - 2


@dataclass(frozen=True)
class Log:
    """One of a server's binlog files, wherever it is read from."""

    place: Location  # for messages
    head: bytes  # its first bytes, if they are known
    name: str  # without the number
    number: int
    format: Format
    first_event: int  # the offset after the format event
    shift: int  # what a copy that starts mid-file leaves out

    @property
    def identity(self) -> str:
        return f"{self.name} of server {self.format.server_id}"

    def fingerprint(self, length: int) -> str:
        """Of the first bytes, which tell two servers' files of one name apart."""
        return hashlib.sha256(ev.as_closed(self.head[len(MAGIC) : length])).hexdigest()[:16]


@dataclass(frozen=True)
class LogCopy(Log):
    file: InputFile


def is_mysql_input(file: InputFile) -> bool:
    """A binlog or its dump, or what seems meant to be one. A damaged log must not be passed over."""
    if is_dump(file):  # it belongs to a log by its position; one without is more likely a schema
        return file.named or has_position(file)
    return file.head.startswith((MAGIC, _ENCRYPTED_MAGIC)) or bool(
        re.search(r"\.\d{6,}(\.gz|\.zstd?)?$", file.path.name)
    )


def has_position(dump: InputFile) -> bool:
    try:
        return bool(read_position(dump))
    except BadInput:
        return False


def is_text_output(file: InputFile) -> bool:
    return bool(_TEXT_OUTPUT.search(file.head))


def damaged(file: InputFile, damage: Damage) -> BadInput:
    remedy = "Copy it from the server again. If that is damaged too, capture a copy that ends before this offset."
    return BadInput(f"the log is corrupt: {damage}. {remedy}", file.path, damage.offset)


def identify(file: InputFile) -> LogCopy | None:
    """None for a file that has only just been opened and holds no whole event."""
    head = file.head
    if head.startswith(_ENCRYPTED_MAGIC):
        raise BadInput(ENCRYPTED, file.path, 0)
    if not MAGIC.startswith(head[: len(MAGIC)]):
        problem = "this is mysqlbinlog's text output, which has lost types and values"
        problem = problem if is_text_output(file) else "this is not a binlog: it lacks the opening bytes"
        raise BadInput(f"{problem}. Give the binary log itself; `mysqlbinlog --raw` copies one.", file.path, 0)
    first_event = len(MAGIC) + int.from_bytes(head[13:17], "little")
    if len(head) < len(MAGIC) + HEADER or len(head) < first_event <= 256:
        return None
    try:
        format = Format.parse(head[len(MAGIC) : first_event], len(MAGIC))
    except Damage as damage:
        raise damaged(file, damage) from None
    shift = 0
    if not format.relay and len(head) >= first_event + HEADER:
        kind, _, length, end = struct.unpack_from("<BIII", head, first_event + 4)
        if kind == ev.START_ENCRYPTION:
            raise BadInput(ENCRYPTED, file.path, first_event)
        shift = max(end - length - first_event, 0)
    return LogCopy(file.path, b"" if shift else head, *_name_and_number(file, format), format, first_event, shift, file)


def _name_and_number(file: InputFile, format: Format) -> tuple[str, int]:
    if match := _NUMBERED.match(file.path.name):
        name, number = match[1], int(match[2])
    elif not format.relay and (following := _NEXT_NAME.search(_tail(file))):
        name, number = following[1].decode(errors="replace"), int(following[2]) - 1  # renamed, but it names the next
    else:
        name, number = file.path.name.partition(".")[0], 1
    if not 0 <= number <= _LAST_NUMBER:
        raise BadInput(f"file numbers stop at {_LAST_NUMBER}. Rename the files with smaller ones, in order.", file.path)
    return name, number


def _tail(file: InputFile) -> bytes:
    tail = b""
    with file.open() as (stream, _):
        while chunk := stream.read(ev.BLOCK):
            tail = (tail + chunk[-300:])[-300:]
    return tail
