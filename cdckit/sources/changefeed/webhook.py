"""`webhook://`: receive a changefeed's webhook sink. A request is answered once its batch is committed."""

import base64
import json
import os
import re
import socket
import ssl
import time
import uuid
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

import numpy as np
from msgspec import Struct, field

from cdckit.model.errors import BadInput, BadQuery, SourceError
from cdckit.sources.changefeed.credentials import Keyring, public_part
from cdckit.sources.changefeed.receiver import Delivery, Receiver
from cdckit.sources.changefeed.statements import FEED_OPTIONS, create_changefeed, literal, quoted
from cdckit.sources.feeds.framing import LARGEST_RECORD, parse_checked
from cdckit.sources.feeds.intake import Intake, as_texts
from cdckit.sources.feeds.messages import Finding, Progress
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.records import Channel, Labels, Records
from cdckit.sources.feeds.routing import decode
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import Session

SECRET_VARIABLE = "CDCKIT_WEBHOOK_SECRET"

_PARAMETERS = ("cert", "key", "advertise", "auth", "max_mib")
_HOST, _PORT, _LIMIT_MIB = "127.0.0.1", 3000, 32
_SINK_CONFIG = {"Flush": {"Messages": 100, "Frequency": "200ms"}, "Retry": {"Max": "inf"}}
_POLL_SECONDS, _QUIET_SECONDS = 0.1, 10  # the second is the least time between two reports of a refused request


class _State(Struct):
    receiver: str = field(default_factory=lambda: uuid.uuid4().hex)
    in_use: bool = False  # a changefeed has the credentials, so the secret need not be shown again


class _Refused(BadInput):
    def __init__(self, error: Malformed, delivery: Delivery) -> None:
        super().__init__(str(error))
        self.delivery = delivery


def capture(session: Session, address: Address) -> None:
    """Without `follow`, it returns once the feed has resolved the time at which it was called."""
    limit, intake = _checked_limit(session, address), Intake(session, address.scheme)
    state, started = intake.saved(_State), time.time_ns() // 1000
    with _listen(address) as listener:
        intake.keep(state)  # the receiver's name must be kept before anything is made under it
        keyring, host = Keyring(state.receiver), _advertised(address, listener)
        tls, query = _tls(address, keyring, host)
        secret, shown = _secret(address, keyring, state)
        if keyring.changed:
            state.in_use = False
            intake.keep(state)
        with Receiver(listener, tls, [f"Bearer {secret}", secret] if secret else [], limit) as receiver:
            place = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/{quote(address.path)}"
            session.announce(_invitation(session, place + query, shown))
            session.connected()
            resolved, reported = 0, -float("inf")
            while not session.stopping and (session.follow or resolved < started):
                if deliveries := receiver.take(_POLL_SECONDS):
                    resolved = max(resolved, _store(session, intake, receiver, deliveries, state))
                    session.committed()
                if receiver.refusal and time.monotonic() > reported + _QUIET_SECONDS:
                    session.announce(receiver.refusal)
                    receiver.refusal, reported = None, time.monotonic()


def _store(session: Session, intake: Intake, receiver: Receiver, deliveries: list[Delivery], state: _State) -> int:
    """Commit them together, less any that is malformed. Returns the latest resolved time among them."""
    while deliveries:
        try:
            resolved = _commit(session, intake, deliveries, state)
        except _Refused as error:
            deliveries.remove(error.delivery)
            receiver.answer([error.delivery], (HTTPStatus.BAD_REQUEST, f"In its body, {error}"))
        else:
            receiver.answer(deliveries, (HTTPStatus.OK, ""))
            return resolved
    return 0


def _commit(session: Session, intake: Intake, deliveries: list[Delivery], state: _State) -> int:
    texts = as_texts([delivery.body for delivery in deliveries])
    arrivals, resolved = intake.arrivals(np.array([len(each.body) for each in deliveries])), [0]

    def read() -> list[Finding]:
        values = parse_checked(texts, arrivals)
        values.require(values.valued, "there is no message")
        channels = Labels(np.zeros(len(values), np.int64), [Channel(changefeed=True)])
        found = decode(Records(values, values.where(~values.sent), channels), session.options)
        resolved.extend(each.micros for each in found if isinstance(each, Progress))
        return found

    def blame(error: Malformed) -> BadInput:
        if error.arrival < arrivals[0]:
            return BadInput(f"in an earlier capture, {error}")
        return _Refused(error, deliveries[np.searchsorted(arrivals, error.arrival, "right") - 1])

    state.in_use = True
    intake.commit([read], blame, state)
    return max(resolved)


def _checked_limit(session: Session, address: Address) -> int:
    parameters = address.parameters
    if session.options.since is not None:
        raise BadQuery("A webhook takes what it is sent. Leave since out, and give the changefeed a cursor.")
    if not parameters.keys() <= set(_PARAMETERS) or parameters.get("auth", "none") != "none":
        raise BadQuery("A webhook's URL takes only the parameters cert, key, advertise, max_mib and auth=none.")
    if address.user and not address.password:  # a user's name is shown, so it cannot be the secret
        raise BadQuery("Put a colon before the secret, as in webhook://:secret@127.0.0.1:3000.")
    if "key" in parameters and "cert" not in parameters:
        raise BadQuery("The URL gives a key and no certificate. Add cert=FILE.")
    mib = parameters.get("max_mib", str(_LIMIT_MIB))
    if not re.fullmatch(r"[0-9]{1,9}", mib) or not 0 < int(mib) << 20 <= LARGEST_RECORD:
        raise BadQuery(f"max_mib is the largest body to take. Give a whole number from 1 to {LARGEST_RECORD >> 20}.")
    return int(mib) << 20


def _listen(address: Address) -> socket.socket:
    host, port = address.host or _HOST, _PORT if address.port is None else address.port
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        problem = f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}."
        raise SourceError(f"{problem} Give an address of this machine, and a free port.") from None


def _advertised(address: Address, listener: socket.socket) -> str:
    """The name by which the cluster reaches this machine."""
    everywhere = listener.getsockname()[0] in ("0.0.0.0", "::")
    return address.parameters.get("advertise") or (socket.gethostname() if everywhere else address.host or _HOST)


def _tls(address: Address, keyring: Keyring, host: str) -> tuple[ssl.SSLContext, str]:
    """With the query by which a changefeed's URL trusts a certificate of our own making."""
    given, key = (path and Path(path).expanduser() for path in map(address.parameters.get, ("cert", "key")))
    tls, file = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), given or keyring.certificate_file(host)
    try:
        tls.load_cert_chain(file, key or None, password="")
    except OSError as error:
        remedy = "Give a certificate and its unencrypted key as PEM files."
        raise BadInput(f"this certificate or its key cannot be used ({error.strerror}). {remedy}", file) from None
    return tls, "" if given else f"?ca_cert={quote(base64.b64encode(public_part(file)), safe='')}"


def _secret(address: Address, keyring: Keyring, state: _State) -> tuple[str | None, str | None]:
    """With what to show in its place. One that we made is shown until a changefeed has used it."""
    if "auth" in address.parameters:
        return None, None
    if given := address.password or os.environ.get(SECRET_VARIABLE):
        return given, "<your secret>"
    secret = (file := keyring.secret_file()).read_text().strip()
    if not secret:
        raise BadInput("this file has no secret in it. Remove it, and a new one is made.", file)
    return secret, f"<the content of {file}>" if state.in_use and not keyring.changed else secret


def _invitation(session: Session, place: str, secret: str | None) -> str:
    include = session.options.selection.include
    named = [pattern for pattern in include if not re.search(r"[*?\[]", pattern)]
    options = [
        *FEED_OPTIONS,
        "full_table_name",  # or tables of one name in two schemas would pass for one
        f"webhook_sink_config={literal(json.dumps(_SINK_CONFIG))}",
        "webhook_client_timeout='60s'",
    ]
    options += [f"webhook_auth_header={literal(f'Bearer {secret}')}"] if secret else []
    tables = [quoted(*name.split(".")) for name in named] + ["<your tables>"] * (not named or len(named) < len(include))
    statement = create_changefeed(tables, options, f"webhook-https://{place}")
    return f"Listening. Unless its changefeed is running already, run this in CockroachDB:\n{statement};"
