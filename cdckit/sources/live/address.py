"""A source's URL, taken apart so that it can be shown without its secrets."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from cdckit.model.errors import BadQuery


@dataclass(frozen=True, repr=False)
class Address:
    scheme: str
    hosts: str  # with their ports, as written; Kafka and PostgreSQL take several, with commas between
    user: str | None = None
    password: str | None = None
    path: str = ""  # without its first slash
    parameters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url.strip(), allow_fragments=False)
            credentials, _, hosts = parts.netloc.rpartition("@")
            for host in hosts.split(","):
                _ = urlsplit(f"//{host}").port
            # A slash or a question mark in a password moves the rest of it to where it would be shown.
            if "@" in parts.path + parts.query.partition("=")[0]:
                raise ValueError
        except ValueError:
            raise BadQuery(
                "That URL cannot be read. Write it as scheme://user:password@host:port/name, with any / ? @ [ or ] in "
                "the password as %2F %3F %40 %5B or %5D."
            ) from None
        user, colon, password = credentials.partition(":")
        parameters = dict(parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True))
        secret = unquote(password) if colon else None
        return cls(parts.scheme, hosts, unquote(user) or None, secret, unquote(parts.path[1:]), parameters)

    @property
    def host(self) -> str:
        return unquote(urlsplit(f"//{self.hosts.partition(',')[0]}").hostname or "")

    @property
    def port(self) -> int | None:
        return urlsplit(f"//{self.hosts.partition(',')[0]}").port

    def __repr__(self) -> str:
        """Without the password or the parameters, which may hold one."""
        user, path = f"{self.user}@" if self.user else "", f"/{self.path}" if self.path else ""
        return f"{self.scheme}://{user}{self.hosts}{path}"
