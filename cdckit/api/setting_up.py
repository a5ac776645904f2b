"""Prepare a server for capture."""

from typing import TYPE_CHECKING, cast

from cdckit.model.errors import BadQuery
from cdckit.sources.live.transports import address_of, transport_of

if TYPE_CHECKING:
    from cdckit.sources.postgres.setup import Setup


def setup(url: str, *, apply: bool = False, remove: bool = False) -> "Setup":
    """The SQL that prepares a PostgreSQL or YugabyteDB database: a publication, a DDL queue and its triggers.

    `apply` runs it. `remove` undoes it, and drops the slots that captures have made there.
    """
    if not (address := address_of(url)) or not hasattr(transport := transport_of(address), "setup"):
        raise BadQuery("Only PostgreSQL and YugabyteDB need a setup. Give a postgresql:// or yugabytedb:// URL.")
    return cast("Setup", transport.setup(address, apply=apply, remove=remove))
