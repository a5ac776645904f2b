"""Turn keys and values in a schema registry's framing into the JSON that the feed readers take."""

import base64
import http.client
import json
import ssl
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from cdckit.model.errors import BadQuery, Disconnected, SourceError
from cdckit.model.jit import Ints
from cdckit.sources.changefeed import avro as changefeed
from cdckit.sources.debezium import avro as debezium
from cdckit.sources.debezium.avro_text import Program
from cdckit.sources.feeds.arrays import arrow
from cdckit.sources.feeds.intake import as_texts
from cdckit.sources.feeds.nodes import Malformed

_FRAME = 5  # a zero byte and the schema's id
_TIMEOUT_SECONDS = 10
_SETTINGS = ("url", "basic.auth.user.info", "ssl.ca.location", "ssl.certificate.location", "ssl.key.location")


class Registry:
    def __init__(self, settings: Mapping[str, str]) -> None:
        if unknown := settings.keys() - {*_SETTINGS, "basic.auth.credentials.source"}:
            raise BadQuery(f"schema.registry.{min(unknown)} is not a setting. These are: {', '.join(_SETTINGS)}.")
        self._programs: dict[tuple[int, bool], Program | None] = {}
        self._url = self._login = ""
        if "url" in settings:
            self._configure(settings)

    def _configure(self, settings: Mapping[str, str]) -> None:
        try:
            parts = urlsplit(settings["url"])
            _ = parts.port
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.path:
                raise ValueError
        except ValueError:
            raise BadQuery("schema.registry.url cannot be read. Write it as https://host:port.") from None
        login, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._login = settings.get("basic.auth.user.info", unquote(login))
        try:
            self._tls = ssl.create_default_context(cafile=settings.get("ssl.ca.location"))
            if certificate := settings.get("ssl.certificate.location"):
                self._tls.load_cert_chain(certificate, settings.get("ssl.key.location"), password="")
        except OSError as error:
            raise BadQuery(f"A TLS file of the schema registry's cannot be used: {error}. Check its path.") from None

    def as_json(self, data: Sequence[bytes | None], arrivals: Ints, *, keys: bool) -> pa.Array:
        """JSON never begins with a zero byte. Without a registry, a key that does is just bytes."""
        by_frame: dict[bytes, list[int]] = defaultdict(list)
        for row, datum in enumerate(data):
            framed = datum and datum[0] == 0 and len(datum) >= _FRAME and (self._url or not keys)
            by_frame[datum[:_FRAME] if datum and framed else b""].append(row)
        if not any(by_frame):
            return as_texts(data)
        parts = []
        for frame, rows in by_frame.items():
            mine = [data[row] for row in rows]
            parts.append(self._converted(frame, mine, arrivals[rows], keys) if frame else as_texts(mine))
        return pa.concat_arrays(parts).take(arrow(np.argsort(np.concatenate(list(by_frame.values())))))

    def _converted(self, frame: bytes, data: list[Any], arrivals: Ints, keys: bool) -> pa.Array:
        if not self._url:
            remedy = "Add schema.registry.url=https://... to the URL."
            raise Malformed("this record is framed for a schema registry", arrivals[0], remedy)
        id, bodies = int.from_bytes(frame[1:]), [datum[_FRAME:] for datum in data]
        if (id, keys) not in self._programs:
            self._programs[id, keys] = self._program(id, keys, int(arrivals[0]))
        if (program := self._programs[id, keys]) is None:
            return as_texts(bodies)
        try:
            return program.run(b"".join(bodies), len(bodies))
        except (ValueError, IndexError):
            bad = next((row for row, body in enumerate(bodies) if not _fits(program, body)), 0)
            raise Malformed(f"this record does not fit its Avro schema, number {id}", arrivals[bad]) from None

    def _program(self, id: int, keys: bool, arrival: int) -> Program | None:
        """None for JSON."""
        try:
            entry = json.loads(self._fetch(id, arrival))
            if (kind := entry.get("schemaType", "AVRO")) == "JSON":
                return None
            if kind != "AVRO" or entry.get("references"):
                problem = f"its schema is {'Avro that refers to other schemas' if kind == 'AVRO' else kind}"
                raise Malformed(problem, arrival, "Have the topic written as JSON or plain Avro.")
            schema = json.loads(entry["schema"])
            if keys:
                return Program(schema, "", "")
            return changefeed.program_for(schema) if changefeed.is_theirs(schema) else debezium.program_for(schema)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            problem = f"{self._url} did not give schema {id} as an Avro schema that can be read."
            raise SourceError(f"{problem} Check that it is the topic's schema registry.") from None

    def _fetch(self, id: int, arrival: int) -> bytes:
        request = urllib.request.Request(f"{self._url}/schemas/ids/{id}")
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(self._login.encode()).decode()}")
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS, context=self._tls) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            problem = f"The schema registry {self._url} answered {error.code} for schema {id}"
            if error.code == http.HTTPStatus.NOT_FOUND:
                raise Malformed(problem[0].lower() + problem[1:], arrival, "Give the topic's own registry.") from None
            kind = Disconnected if error.code >= 500 or error.code == http.HTTPStatus.TOO_MANY_REQUESTS else SourceError
            raise kind(f"{problem}. Check it, and schema.registry.basic.auth.user.info.") from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            kind = SourceError if isinstance(reason, ssl.SSLCertVerificationError) else Disconnected
            raise kind(f"The schema registry {self._url} cannot be reached: {reason}. Check its URL.") from None


def _fits(program: Program, body: bytes) -> bool:
    try:
        program.run(body, 1)
    except (ValueError, IndexError):
        return False
    return True
