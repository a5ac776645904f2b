"""The HTTPS side of the webhook: it queues each authorised body, and answers when it is told to."""

import asyncio
import hmac
import logging
import queue
import socket
import ssl
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from types import TracebackType
from typing import Self

import pyarrow as pa
from aiohttp import web

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}  # by opening bytes, since releases differ in their headers
_GROUP_BYTES = 32 << 20
_CHUNK = 1 << 20
_LINGER_SECONDS, _CLOSING_SECONDS = 0.01, 2

# What aiohttp logs of a bad request may quote its headers.
_UNHEARD = logging.Logger(__name__, logging.CRITICAL + 1)

Answer = tuple[HTTPStatus, str]
_GONE: Answer = HTTPStatus.SERVICE_UNAVAILABLE, "The batch was not stored. Send it again."


@dataclass(frozen=True, eq=False)
class Delivery:
    body: bytes
    answer: asyncio.Future[Answer]


class Receiver:
    """Its thread only moves bytes, so requests are read while those before them commit."""

    def __init__(self, listener: socket.socket, tls: ssl.SSLContext, headers: Sequence[str], limit: int) -> None:
        """`headers` are the values of Authorization that it takes; with none, it takes any request."""
        self._listener, self._tls, self._limit = listener, tls, limit
        self._headers = [header.encode() for header in headers]
        self._waiting = queue.SimpleQueue[Delivery]()
        self._senders = 0  # that had a request open at the last answer
        self._unanswered: set[Delivery] = set()
        self._serving = Future[asyncio.AbstractEventLoop]()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], name="cdckit-webhook", daemon=True)
        self.refusal: str | None = None  # the last, for the user to hear

    def __enter__(self) -> Self:
        self._thread.start()
        self._serving.result()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._serving.result().call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def take(self, seconds: float) -> list[Delivery]:
        """Those that wait, or else the first to come within so many seconds.

        The senders that were just answered are given a moment to come again, or they would take turns in two groups.
        """
        taken, size, deadline = list[Delivery](), 0, time.monotonic() + seconds
        with suppress(queue.Empty):
            while size < _GROUP_BYTES:
                expected = not taken or len(taken) < self._senders
                taken.append(self._waiting.get(expected, max(deadline - time.monotonic(), 0)))
                size += len(taken[-1].body)
                deadline = min(deadline, time.monotonic() + _LINGER_SECONDS)
        return taken

    def answer(self, deliveries: Sequence[Delivery], answer: Answer) -> None:
        self._senders = len(deliveries) + self._waiting.qsize()
        self._serving.result().call_soon_threadsafe(_settle, list(deliveries), answer)

    async def _serve(self) -> None:
        server = web.Server(self._handle, access_log=None, logger=_UNHEARD, auto_decompress=False)
        runner = web.ServerRunner(server, shutdown_timeout=_CLOSING_SECONDS)
        try:
            await runner.setup()
            await web.SockSite(runner, self._listener, ssl_context=self._tls).start()
        except BaseException as error:
            self._serving.set_exception(error)
            return
        self._serving.set_result(asyncio.get_running_loop())
        await self._closing.wait()
        _settle(list(self._unanswered), _GONE)
        await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        status, text = await self._outcome(request)
        if status not in (HTTPStatus.OK, _GONE[0]):
            self.refusal = f"A request from {request.remote} was refused. {text}"
        return web.Response(status=status, text=text)

    async def _outcome(self, request: web.BaseRequest) -> Answer:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if self._headers and not any(hmac.compare_digest(given, header) for header in self._headers):
            return HTTPStatus.UNAUTHORIZED, "It lacks the secret. Create the changefeed with webhook_auth_header."
        if request.method != "POST":
            return HTTPStatus.METHOD_NOT_ALLOWED, "It is not a POST, as a changefeed's requests are."
        chunks, size = list[bytes](), 0
        while max(size, request.content_length or 0) <= self._limit and (chunk := await request.content.readany()):
            chunks.append(chunk)
            size += len(chunk)
        body = b"".join(chunks)
        if size <= self._limit and (codec := _CODECS.get(body[:2])):
            try:
                body = await asyncio.to_thread(_inflated, body, codec, self._limit)
            except (OSError, pa.ArrowException):
                return HTTPStatus.BAD_REQUEST, f"Its body is damaged {codec}. Send it again."
        if max(len(body), request.content_length or 0) > self._limit:
            limit = f"{self._limit / 2**20:g} MiB"
            return (
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"Its body is over {limit}. Send less at once, or raise max_mib.",
            )
        if self._closing.is_set():
            return _GONE
        delivery = Delivery(body, asyncio.get_running_loop().create_future())
        self._unanswered.add(delivery)
        self._waiting.put(delivery)
        try:
            return await delivery.answer
        finally:
            self._unanswered.remove(delivery)


def _settle(deliveries: list[Delivery], answer: Answer) -> None:
    for delivery in deliveries:
        if not delivery.answer.done():
            delivery.answer.set_result(answer)


def _inflated(body: bytes, codec: str, limit: int) -> bytes:
    """Stops just past the limit."""
    chunks, size = [], 0
    with pa.CompressedInputStream(pa.BufferReader(body), codec) as stream:
        while size <= limit and (chunk := stream.read(_CHUNK)):
            chunks.append(chunk)
            size += len(chunk)
    return b"".join(chunks)
