"""How to reach a server: from its URL, the environment and an option file, by the names of MySQL's own client."""

import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path

from cdckit.model.errors import BadQuery
from cdckit.sources.live.address import Address

TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")

_PARAMETERS = (
    *("ssl-mode", "ssl-ca", "ssl-capath", "ssl-cert", "ssl-key", "ssl-crl", "ssl-cipher", "tls-version"),
    *("server-public-key-path", "defaults-file", "socket", "connect-timeout", "password"),
)
_GROUPS = ("client", "client-mariadb", "cdckit")
_TLS_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_GROUP = re.compile(r"\s*\[\s*(.*?)\s*\]")
_OPTION = re.compile(r"""\s*(?:loose[-_])?([\w-]+)\s*(?:=\s*(?:(["'])((?:\\.|.)*?)\2|(.*?)))?\s*(?:#.*)?""")
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}


class Settings(dict[str, str]):
    def __repr__(self) -> str:
        """A debugger or a verbose traceback shows local variables."""
        return f"Settings({', '.join(self)})"

    @classmethod
    def of(cls, address: Address) -> "Settings":
        """The URL outranks the option file that it names, that MYSQL_PWD, and that ~/.my.cnf."""
        given = cls((_spelled(name), value) for name, value in address.parameters.items())
        if unknown := [name for name in given if name not in _PARAMETERS]:
            raise BadQuery(f"{address} has no parameter {unknown[0]!r}. It takes {', '.join(_PARAMETERS)}.")
        settings, usual = cls(), Path("~/.my.cnf").expanduser()
        if "defaults-file" not in given and usual.is_file():
            settings.update(_read_options(usual))
        if "MYSQL_PWD" in os.environ:
            settings["password"] = os.environ["MYSQL_PWD"]
        if "defaults-file" in given:
            settings.update(_read_options(Path(given["defaults-file"]).expanduser()))
        if address.host:  # a file's way to some other server must not outrank it
            settings = cls(item for item in settings.items() if item[0] not in ("socket", "port"))
        settings.update(given)
        parts = ("host", "port", "user", "password")
        settings.update((part, str(getattr(address, part))) for part in parts if getattr(address, part))
        return settings

    def number(self, name: str, default: int) -> int:
        if not re.fullmatch(r"[0-9]{1,7}", self.get(name, "0")):
            raise BadQuery(f"{name} is not a whole number. Correct it in the URL or the option file.")
        return int(self.get(name, 0)) or default

    def path(self, name: str) -> Path | None:
        if not self.get(name):
            return None
        if not os.access(path := Path(self[name]).expanduser(), os.R_OK):
            raise BadQuery(f"{name} is {path}, which is missing or cannot be read. Correct the path.")
        return path

    @property
    def tls_mode(self) -> str:
        implied = "VERIFY_CA" if self.get("ssl-ca") or self.get("ssl-capath") else "PREFERRED"
        if self.get("ssl-verify-server-cert", "0").lower() not in ("0", "false", "off"):  # MariaDB's spelling
            implied = "VERIFY_IDENTITY"
        if (mode := self.get("ssl-mode", implied).upper().replace("-", "_")) not in TLS_MODES:
            raise BadQuery(f"ssl-mode cannot be {mode!r}. Give one of {', '.join(TLS_MODES)}.")
        return mode

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.tls_mode == "VERIFY_IDENTITY"
        authority, folder = self.path("ssl-ca"), self.path("ssl-capath")
        if self.tls_mode == "VERIFY_CA" and not (authority or folder):  # any public site's certificate would pass
            raise BadQuery("ssl-mode=VERIFY_CA needs ssl-ca or ssl-capath. VERIFY_IDENTITY can use the system's.")
        try:
            if authority or folder:
                context.load_verify_locations(authority, folder)
            elif context.check_hostname:
                context.load_default_certs()
            else:
                context.verify_mode = ssl.CERT_NONE
            if revoked := self.path("ssl-crl"):
                context.load_verify_locations(revoked)
                context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
            if certificate := self.path("ssl-cert"):
                context.load_cert_chain(certificate, self.path("ssl-key"), password="")  # never prompt
            if "ssl-cipher" in self:
                context.set_ciphers(self["ssl-cipher"])
        except OSError as error:
            remedy = "ssl-ca, ssl-crl, ssl-cert and ssl-key take PEM files, the key with no passphrase"
            raise BadQuery(f"TLS cannot be set up: {error}. {remedy}, and ssl-cipher OpenSSL's names.") from None
        if "tls-version" in self:
            versions = [version for name, version in _TLS_VERSIONS.items() if name in self["tls-version"]]
            if not versions:
                raise BadQuery(f"tls-version names no usable version. Give {' or '.join(_TLS_VERSIONS)}, or both.")
            context.minimum_version, context.maximum_version = versions[0], versions[-1]
        return context


def _spelled(name: str) -> str:
    return name.lower().replace("_", "-")


def _read_options(path: Path) -> Iterator[tuple[str, str]]:
    """Not with configparser, which quotes lines in its errors and knows neither escapes nor trailing comments."""
    try:
        lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError as error:
        raise BadQuery(f"The option file {path} cannot be read: {error.strerror}. Correct defaults-file.") from None
    group = ""
    for line in lines:
        if heading := _GROUP.match(line):
            group = heading[1].lower()
        elif group in _GROUPS and (option := _OPTION.fullmatch(line)):
            name, value = _spelled(option[1]), option[3] if option[2] else option[4]
            if value is not None:
                yield name, re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
            elif name != "password":  # alone, it asks for a prompt
                yield name, "1"
