"""A stand-in for CockroachDB's webhook sink. It is given the statement that the receiver prints."""

import base64
import http.client
import json
import re
import ssl
from urllib.parse import parse_qs, urlsplit


class Sink:
    def __init__(self, statement, trusted=None, header=None):
        self.url = urlsplit(re.search(r"INTO 'webhook-(.*?)'", statement)[1])
        if certificate := parse_qs(self.url.query).get("ca_cert"):
            trusted = base64.b64decode(certificate[0]).decode()
        self._tls = ssl.create_default_context(cadata=trusted)
        stated = re.search(r"webhook_auth_header='(.*?)'", statement)
        self.header = header or (stated and stated[1])
        self._connection = http.client.HTTPSConnection(self.url.hostname, self.url.port, context=self._tls, timeout=180)

    def post(self, body, **headers):
        """The answer's status and text."""
        headers = {
            "Content-Type": "application/json",
            **({"Authorization": self.header} if self.header else {}),
        } | headers
        try:
            self._connection.request("POST", self.url.path, body, headers)
            response = self._connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            return None, repr(error)

    def send(self, messages):
        return self.post(body_of(messages))[0]

    def close(self):
        self._connection.close()


def body_of(messages):
    return json.dumps({"payload": messages, "length": len(messages)}).encode()
