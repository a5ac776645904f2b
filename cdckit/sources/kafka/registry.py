"""Turn keys and values in a schema registry's framing into the JSON that the feed readers take."""

import base64
import http.client
import json
import ssl
import urllib.error
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote, urlsplit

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

_FRAMES = {0: 5, 1: 17}  # their lengths by their first byte, after which comes the schema's id or its GUID
_APICURIO = b"\xff"  # marks one of its global ids, which come only in headers
_DEEPEST_REFERENCE = 32
_TIMEOUT_SECONDS = 10
_SETTINGS = ("url", "basic.auth.user.info", "ssl.ca.location", "ssl.certificate.location", "ssl.key.location")


class Registry:
    def __init__(self, settings: Mapping[str, str]) -> None:
        if unknown := settings.keys() - {*_SETTINGS, "basic.auth.credentials.source"}:
            raise BadQuery(f"schema.registry.{min(unknown)} is not a setting. These are: {', '.join(_SETTINGS)}.")
        self._programs: dict[tuple[bytes, bool], Program | None] = {}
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

    def headers_of(self, records: Sequence[Any]) -> list[Any]:
        return [record.headers() for record in records] if self._url else [None] * len(records)

    def as_json(self, data: Sequence[bytes | None], headers: list[Any], arrivals: Ints, *, keys: bool) -> pa.Array:
        """JSON never begins with a frame's byte. Without a registry, a key that does is just bytes."""
        by_frame, bodies, side = defaultdict[bytes, list[int]](list), list(data), "key" if keys else "value"
        for row, (datum, header) in enumerate(zip(data, headers, strict=True)):
            frame = _frame_in(dict(header), side) if header and datum is not None else b""
            if not frame and datum and datum[0] in _FRAMES and (self._url or not keys):
                length = _FRAMES[datum[0]] if len(datum) >= _FRAMES[datum[0]] else 0
                frame, bodies[row] = datum[:length], datum[length:]
            by_frame[frame].append(row)
        if not any(by_frame):
            return as_texts(data)
        parts = []
        for frame, rows in by_frame.items():
            mine = [bodies[row] for row in rows]
            parts.append(self._converted(frame, mine, arrivals[rows], keys) if frame else as_texts(mine))
        return pa.concat_arrays(parts).take(arrow(np.argsort(np.concatenate(list(by_frame.values())))))

    def _converted(self, frame: bytes, bodies: list[Any], arrivals: Ints, keys: bool) -> pa.Array:
        if not self._url:
            remedy = "Add schema.registry.url=https://... to the URL."
            raise Malformed("this record is framed for a schema registry", arrivals[0], remedy)
        if (frame, keys) not in self._programs:
            self._programs[frame, keys] = self._program(frame, keys, int(arrivals[0]))
        if (program := self._programs[frame, keys]) is None:
            return as_texts(bodies)
        try:
            return program.run(b"".join(bodies), len(bodies))
        except (ValueError, IndexError):
            bad = next((row for row, body in enumerate(bodies) if not _fits(program, body)), 0)
            raise Malformed(f"this record does not fit its Avro schema, {_path(frame)}", arrivals[bad]) from None

    def _program(self, frame: bytes, keys: bool, arrival: int) -> Program | None:
        """None for JSON."""
        path = _path(frame)
        try:
            if frame.startswith(_APICURIO):  # versions 2 and 3 each have their word for it
                schema = json.loads(self._fetch(f"{path}?dereference=true&references=DEREFERENCE", arrival))
            else:
                entry = json.loads(self._fetch(path, arrival))
                if (kind := entry.get("schemaType", "AVRO")) == "JSON":
                    return None
                if kind != "AVRO":
                    raise Malformed(f"its schema is {kind}", arrival, "Have the topic written as JSON or Avro.")
                schema = self._whole(entry, arrival)
            if keys:
                return changefeed.key_program_for(schema)
            return changefeed.program_for(schema) if changefeed.is_theirs(schema) else debezium.program_for(schema)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            problem = f"{self._url} did not give {path} as an Avro schema that can be read."
            raise SourceError(f"{problem} Check that it is the topic's schema registry.") from None

    def _whole(self, entry: Any, arrival: int, depth: int = 0) -> Any:
        """An entry's schema, with those that it refers to written out in it."""
        if depth > _DEEPEST_REFERENCE:
            raise RecursionError
        named = {}
        for reference in entry.get("references") or ():
            path = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            named[reference["name"]] = self._whole(json.loads(self._fetch(path, arrival)), arrival, depth + 1)
        return _written_out(json.loads(entry["schema"]), named, "")

    def _fetch(self, path: str, arrival: int) -> bytes:
        request = urllib.request.Request(f"{self._url}/{path}")
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(self._login.encode()).decode()}")
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS, context=self._tls) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            problem = f"The schema registry {self._url} answered {error.code} for {path}"
            if error.code == http.HTTPStatus.NOT_FOUND:
                raise Malformed(problem[0].lower() + problem[1:], arrival, "Give the topic's own registry.") from None
            kind = Disconnected if error.code >= 500 or error.code == http.HTTPStatus.TOO_MANY_REQUESTS else SourceError
            raise kind(f"{problem}. Check it, and schema.registry.basic.auth.user.info.") from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            kind = SourceError if isinstance(reason, ssl.SSLCertVerificationError) else Disconnected
            raise kind(f"The schema registry {self._url} cannot be reached: {reason}. Check its URL.") from None


def _frame_in(headers: Mapping[str, bytes | None], side: str) -> bytes:
    frame, number = headers.get(f"__{side}_schema_id"), headers.get(f"apicurio.{side}.globalId")
    if frame and len(frame) >= _FRAMES.get(frame[0], len(frame) + 1):
        return frame[: _FRAMES[frame[0]]]
    return _APICURIO + number if number else b""


def _path(frame: bytes) -> str:
    if frame[0] == 1:
        return f"schemas/guids/{uuid.UUID(bytes=frame[1:])}"
    return f"{'ids/globalIds' if frame.startswith(_APICURIO) else 'schemas/ids'}/{int.from_bytes(frame[1:])}"


def _written_out(type: Any, named: Mapping[str, Any], namespace: str) -> Any:
    if isinstance(type, str):
        return named.get(type) or named.get(f"{namespace}.{type}", type)
    if isinstance(type, list):
        return [_written_out(each, named, namespace) for each in type]
    if "fields" in type:
        namespace = type["name"].rpartition(".")[0] or type.get("namespace", namespace)
    inner = (part for part in ("type", "fields", "items", "values") if part in type)
    return type | {part: _written_out(type[part], named, namespace) for part in inner}


def _fits(program: Program, body: bytes) -> bool:
    try:
        program.run(body, 1)
    except (ValueError, IndexError):
        return False
    return True
