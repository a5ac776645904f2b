"""Read a query's rows from the socket in large blocks, and find their values."""

import socket
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from pymysql import Connection, OperationalError
from pymysql.constants import CR
from pymysql.err import raise_mysql_exception

from cdckit.model.buffers import SLACK, allocate, little, move
from cdckit.model.jit import Bytes, Ints, kernel
from cdckit.sources.dump.rows import MOST_CELLS, Cells

BLOCK = 16 << 20

_AHEAD = 2  # blocks that are received while one is converted
_HEADER, _LONGEST_PACKET = 4, 0xFFFFFF  # a packet of that length goes on in the next
_NULL, _TWO_BYTES, _THREE_BYTES, _END, _ERROR = range(251, 256)
_LONGEST_END = 8  # a row may start with the same byte, but is then far longer


def start_query(connection: Connection, sql: str) -> None:
    """Return once the server has its locks and has begun to answer. `read_rows` must follow."""
    connection.query(sql, unbuffered=True)
    connection._result.unbuffered_active = False  # or the driver would go looking for the rows that we take


def read_rows(connection: Connection, width: int) -> Generator[Cells, None, None]:
    """If it is left before the end, the connection is of no further use."""
    blocks, complete = _receive(connection, MOST_CELLS // width), False
    with ThreadPoolExecutor(1, "cdckit-snapshot") as receiver:
        try:
            coming = deque(receiver.submit(next, blocks, None) for _ in range(_AHEAD))
            while block := coming.popleft().result():
                coming.append(receiver.submit(next, blocks, None))
                data, rows = block
                starts, lengths = allocate(16 * width * rows).view(np.int64).reshape(2, width, rows)
                _cut(data, starts, lengths)
                yield Cells(data, starts, lengths)
            complete = True
        finally:
            if not complete:
                hang_up(connection)


def hang_up(connection: Connection) -> None:
    """Safe from any thread, and wakes one that is reading."""
    with suppress(OSError, TypeError):  # it is closed already
        socket.socket.shutdown(connection._sock, socket.SHUT_RDWR)  # beneath TLS, whose state that thread is using


def prepare_kernels() -> None:
    """So that no table is held while they load or compile."""
    data, nothing = allocate(SLACK), np.zeros((1, 0), np.int64)
    _walk(data, 0, 0, 0, 1)
    _cut(data, nothing, nothing)


def _receive(connection: Connection, most_rows: int) -> Iterator[tuple[Bytes, int]]:
    """Blocks that start with a row, and the number of whole rows in each."""
    buffered = connection._rfile.read1()  # what the driver read beyond the column definitions
    data, held, at, rows = allocate(max(BLOCK, len(buffered)) + SLACK), len(buffered), 0, 0
    data[:held] = np.frombuffer(buffered, np.uint8)
    receive = connection._sock.recv_into
    while True:
        at, rows, ended = _walk(data, at, held, rows, most_rows)
        if ended and data[at + _HEADER] == _ERROR:
            raise_mysql_exception(data[at + _HEADER : held].tobytes())
        if ended or rows == most_rows or held == len(data) - SLACK:
            rest = data[at:held]
            if rows:
                yield data, rows
            if ended:
                return
            data, held, at, rows = allocate(max(BLOCK, 2 * len(rest)) + SLACK), len(rest), 0, 0
            data[:held] = rest
        elif count := receive(data[held:-SLACK]):
            held += count
        else:
            raise OperationalError(CR.CR_SERVER_LOST, "the connection was lost amid a table's rows")


@kernel
def _walk(data: Bytes, at: int, held: int, rows: int, most_rows: int) -> tuple[int, int, bool]:
    """Pass over whole rows. Also says whether the packet after them ends the result."""
    while rows < most_rows:
        end, length = at, _LONGEST_PACKET
        while length == _LONGEST_PACKET:
            if end + _HEADER > held:
                return at, rows, False
            length = little(data, end, 3)
            end += _HEADER + length
        if end > held:
            break
        first = data[at + _HEADER]
        if first == _ERROR or (first == _END and end - at <= _HEADER + _LONGEST_END):
            return at, rows, True
        at, rows = end, rows + 1
    return at, rows, False


@kernel
def _cut(data: Bytes, starts: Ints, lengths: Ints) -> None:
    unsigned = np.uint64  # spares the test for a negative index
    width, rows = starts.shape
    following = 0
    for row in range(rows):
        length = little(data, following, 3)
        at = following + _HEADER
        following = end = at + length
        while length == _LONGEST_PACKET:  # close up the headers within a long row
            length = little(data, following, 3)
            end = move(data, end, data, following + _HEADER, length)
            following += _HEADER + length
        for column in range(width):
            size = int(data[unsigned(at)])
            at += 1
            if size == _NULL:
                size = -1
            elif size > _NULL:
                digits = 2 if size == _TWO_BYTES else 3 if size == _THREE_BYTES else 8
                size, at = little(data, at, digits), at + digits
            starts[unsigned(column), unsigned(row)] = at
            lengths[unsigned(column), unsigned(row)] = size
            at += max(size, 0)
        if at != end:
            raise ValueError("a row does not fit its table")
