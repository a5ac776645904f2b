"""The secret and the certificate that a webhook receiver makes for itself.

A running changefeed has both, so they must outlast the receiver. A store is copied and published, so they lie in the
user's own state folder instead.
"""

import datetime as dt
import hashlib
import ipaddress
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from platformdirs import user_state_path

from cdckit.model.errors import SourceError
from cdckit.store.parquet import flush_to_disk

_LIFETIME = dt.timedelta(days=3650)
_PEM = serialization.Encoding.PEM


class Keyring:
    """Of one receiver, whose random name is all that its store knows."""

    def __init__(self, receiver: str) -> None:
        self._folder = user_state_path("cdckit") / "webhooks" / hashlib.sha256(receiver.encode()).hexdigest()[:16]
        self.changed = False  # something was made just now, which no changefeed can have yet

    def secret_file(self) -> Path:
        return self._kept("secret", lambda: secrets.token_urlsafe(32).encode())

    def certificate_file(self, host: str) -> Path:
        """It holds the key too."""
        return self._kept(f"{hashlib.sha256(host.encode()).hexdigest()[:16]}.pem", lambda: _self_signed(host))

    def _kept(self, name: str, make: Callable[[], bytes]) -> Path:
        path = self._folder / name
        try:
            if not path.exists():
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                descriptor, draft = tempfile.mkstemp(dir=self._folder)  # which only its owner can read
                with os.fdopen(descriptor, "wb") as file:
                    file.write(make())
                flush_to_disk(Path(draft))
                flush_to_disk(Path(draft).replace(path).parent)
                self.changed = True
        except OSError as error:
            raise SourceError(
                f"The receiver cannot keep its credentials in {self._folder}: {error.strerror}. "
                "Make that folder writable, or give a secret, cert and key."
            ) from error
        return path


def public_part(certificate_file: Path) -> bytes:
    return x509.load_pem_x509_certificate(certificate_file.read_bytes()).public_bytes(_PEM)


def _self_signed(host: str) -> bytes:
    key, now = ec.generate_private_key(ec.SECP256R1()), dt.datetime.now(dt.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "cdckit webhook")])
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host.encode("idna").decode())
    serial, start = x509.random_serial_number(), now - dt.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, start, now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM) + private
