"""What a transport offers so that its server can be checked, and compared with a store.

doctor(address) -> Checkup
server_tables(address, wanted) -> Generator[ServerTable]
counterpart(catalog, address) -> Counterpart | None
"""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import pyarrow as pa

from cdckit.model.errors import BadQuery
from cdckit.model.timeline import Source
from cdckit.sources.live.address import Address
from cdckit.sources.live.transports import address_of, transport_of
from cdckit.sources.options import Options


class Interrupted(Exception):
    """We gave way to another session. Drop the table's rows so far: it comes again, at a later position."""


class ServerTable(NamedTuple):
    name: str  # without the name of a store's source before it
    position: str
    seq_in: Callable[[Source], int | None]  # that position in a source of the store, if the two can be compared
    batches: Iterator[pa.Table]  # at least one, with values as a change batch has them; may raise Interrupted


class Counterpart(NamedTuple):
    """The source of a store that is known to be this server."""

    source: int
    options: Options | None  # with which to catch up; None if it has never been captured from the server itself
    any_database: bool = False  # the options name their databases, so the URL's must not narrow them


def server_with(function: str, url: str, call: str) -> tuple[Address, ModuleType]:
    """The text is not repeated in the refusal: it may be a misspelt URL with a password."""
    if (address := address_of(url)) and hasattr(transport := transport_of(address), function):
        return address, transport
    raise BadQuery(f"{call} takes the URL of a MySQL, MariaDB or PostgreSQL server, such as mysql://user@host/shop.")
