"""Encrypt what must wait on disk before masks and erasures can be applied to it."""

import hmac
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from cdckit.store.hashing import mask_key, print_of

_PROCESS_KEY = os.urandom(32)  # so what a killed process leaves behind can never be read
_BLOCK = 16
_LOCKED = b"locked:"


def _crypt(data: Any, key: bytes, counter: bytes, offset: int = 0) -> bytes:
    """AES in counter mode, which is its own inverse and can start anywhere."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    start = (int.from_bytes(counter) + offset // _BLOCK) % 2 ** (8 * _BLOCK)
    stream = Cipher(algorithms.AES(key), modes.CTR(start.to_bytes(_BLOCK))).encryptor()
    stream.update(bytes(offset % _BLOCK))
    return stream.update(memoryview(data).cast("B"))


def _derived(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, b"\xff" + purpose, "sha256")


def seal(data: Any, key: bytes = _PROCESS_KEY) -> bytes:
    counter = os.urandom(_BLOCK)
    return counter + _crypt(data, _derived(key, b"seal"), counter)


def unseal(sealed: bytes, key: bytes = _PROCESS_KEY) -> bytes:
    return _crypt(memoryview(sealed)[_BLOCK:], _derived(key, b"seal"), sealed[:_BLOCK])


def locked(state: bytes, key: Callable[[], bytes]) -> bytes:
    """Sealed with the user's key, unless it is already."""
    return state if state.startswith(_LOCKED) else _LOCKED + f"{print_of(key())}:".encode() + seal(state, key())


def unlocked(state: bytes) -> bytes:
    if not state.startswith(_LOCKED):
        return state
    _, key_print, sealed = state.split(b":", 2)
    return unseal(sealed, mask_key(key_print.decode()))


class Sealed(io.RawIOBase):
    """A scratch file that only this process can read. No part of it may be written twice."""

    def __init__(self, file: IO[bytes], name: bytes = b"") -> None:
        """A file that is opened again needs a `name`, which no other may have."""
        self._file, self._key = file, _derived(_PROCESS_KEY, name or os.urandom(_BLOCK))

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    def read(self, size: int = -1, /) -> bytes:
        offset = self._file.tell()
        return _crypt(self._file.read(size), self._key, bytes(_BLOCK), offset)

    def write(self, data: Any, /) -> int:
        return self._file.write(_crypt(data, self._key, bytes(_BLOCK), self._file.tell()))

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        super().close()
        self._file.close()


def open_scratch(path: Path, mode: str, *, sealed: bool) -> pa.NativeFile:
    """To write once, under a name that is never used again, or to read."""
    if sealed:
        return pa.PythonFile(Sealed(path.open(f"{mode}b"), os.fsencode(path)), mode)
    return pa.OSFile(str(path), mode)
