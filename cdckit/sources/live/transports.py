"""Find the module that serves a URL. Each has `capture(session, address)`, and may have `doctor` and the like."""

from importlib import import_module
from types import ModuleType

from cdckit.model.errors import Error
from cdckit.sources.live.address import Address

# By scheme: the module within cdckit.sources, and the extra that it needs.
_TRANSPORTS = {
    **dict.fromkeys(("mysql", "mariadb"), ("mysql_server.capture", None)),
    **dict.fromkeys(("postgresql", "postgres", "yugabytedb"), ("postgres.capture", "postgres")),
    "cockroachdb": ("changefeed.core", "postgres"),
    "webhook": ("changefeed.webhook", "webhook"),
    "kafka": ("kafka.capture", "kafka"),
}
SCHEMES = tuple(_TRANSPORTS)


def address_of(source: object) -> Address | None:
    """None for what names no server, such as a file."""
    is_url = isinstance(source, str) and source.strip().lower().startswith(tuple(f"{name}://" for name in SCHEMES))
    return Address.parse(str(source)) if is_url else None


def transport_of(address: Address) -> ModuleType:
    module, extra = _TRANSPORTS[address.scheme]
    try:
        return import_module(f"cdckit.sources.{module}")
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise Error(f"{address.scheme}:// needs {error.name}. Install cdckit's `{extra}` extra.") from None
